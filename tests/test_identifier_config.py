"""`IdentifierConfig` is immutable, and an override reaches the scores of one model only."""

from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastrkr import Identifier
from fastrkr.methods.identifier.config import DEFAULT_CONFIG, FusionConfig
from tests.internals import override_config


def test_config_and_its_sections_are_frozen():
    for field in fields(DEFAULT_CONFIG):
        value = getattr(DEFAULT_CONFIG, field.name)
        with pytest.raises(FrozenInstanceError):
            setattr(DEFAULT_CONFIG, field.name, value)
        if not isinstance(value, int | float | None):
            for name in value._fields:
                with pytest.raises(AttributeError):
                    setattr(value, name, getattr(value, name))


def test_override_replaces_only_the_named_fields():
    config = DEFAULT_CONFIG.override(fusion={"cohort_size": 1}, min_incremental_images=0)
    assert (config.fusion, config.min_incremental_images) == (FusionConfig(cohort_size=1), 0)
    assert config.regions is DEFAULT_CONFIG.regions
    assert DEFAULT_CONFIG.fusion == FusionConfig()


@pytest.mark.parametrize("changes", [{"cohort_sise": 1}, {"fusion": {"cohort_sise": 1}}])
def test_override_rejects_unknown_fields(changes):
    with pytest.raises((TypeError, ValueError), match="cohort_sise"):
        DEFAULT_CONFIG.override(**changes)


def test_override_changes_the_scores_of_one_model_only(faces):
    def compute_scores(model):
        return model.fit(faces.images[:16], faces.labels[:16]).decision_function(faces.probes[::6])

    default_scores = compute_scores(Identifier(None, align=False))
    for changes in (
        {"subspace": {"ridge": 0.05}},
        {"reconstruction": {"midpoint": 0.6}},
        {"fusion": {"cohort_size": 1}},
    ):
        scores = compute_scores(override_config(Identifier(None, align=False), **changes))
        assert np.abs(scores - default_scores).max() > 0.01, changes
    assert_array_equal(compute_scores(Identifier(None, align=False)), default_scores)
