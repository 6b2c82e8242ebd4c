"""Limits on launches, uploads and synchronizations per chunk. A CuPy call counts as one launch."""

import numpy as np
import pytest

from fastrkr import RKR, Identifier, ops, synthetic
from fastrkr.coding import preconditioners
from tests.internals import get_matcher, override_config


@pytest.fixture(scope="module")
def probes(faces):
    """Return 70 probes, which fill three warps with padding and converge at different steps."""
    return synthetic.occlude(np.tile(faces.probes, (2, 1, 1))[:70, ::2, ::2], 0.4, np.random.default_rng(0))


def count_launches_per_step(launches):
    """Return the launch count of each solver step but the last, which is followed by scoring."""
    step_starts = [index for index, name in enumerate(launches) if name == "update_direction"]
    return np.diff(step_starts).tolist()


@pytest.mark.parametrize(
    ("options", "max_step_launches"),
    [({"operator": "dense"}, 11), ({"operator": "tables"}, 10), ({"penalty": "l1", "max_iter": 1, "tol": 0.1}, 12)],
    ids=["dense", "tables", "l1"],
)
def test_rkr_stays_within_budget(emulator, faces, probes, options, max_step_launches):
    model = RKR(tau=0.6, max_iter=6, tol=1e-3, device="cuda", false_accept_rate=None).set_params(**options)
    model.fit(faces.images[:, ::2, ::2], faces.labels).identify(probes[:1])
    emulator.clear_event_log()
    model.identify(probes)

    events = emulator.event_log
    step_count = events.launches.count("update_direction")
    assert "take_columns" in events.launches  # a step that compacts the active probes has the most launches
    assert max(count_launches_per_step(events.launches)) <= max_step_launches
    assert len(events.launches) <= max_step_launches * step_count + 60
    assert events.uploads == [probes.nbytes]
    assert len(events.synchronizations) <= step_count + 8


def test_resampling_adds_one_upload_per_chunk(emulator, faces, probes):
    model = RKR(max_iter=1, device="cuda", false_accept_rate=None, memory_budget=1)
    model.fit(faces.images[:8], faces.labels[:8]).identify(probes[:1])
    emulator.clear_event_log()
    assert len(list(model.identify_chunks(probes))) == 3

    image_bytes, box_bytes = 48 * 42, 32
    expected = [item_bytes * chunk_size for item_bytes in (image_bytes, box_bytes) for chunk_size in (32, 32, 6)]
    assert sorted(emulator.event_log.uploads) == sorted(expected)


def test_nystrom_solver_stays_within_budget(emulator, monkeypatch, rng):
    monkeypatch.setattr(preconditioners, "MAX_EXACT_ROWS", 0)
    monkeypatch.setattr(preconditioners, "_NYSTROM_RANK", 8)
    counts = ops.to_device(rng.poisson(5, (90, 64)).astype(np.uint8), "cuda")
    emulator.clear_event_log()
    ops.robust_code(counts[:20], counts[20:], [16] * 4, operator="tables")
    assert "take_columns" in emulator.event_log.launches
    assert max(count_launches_per_step(emulator.event_log.launches)) <= 12


@pytest.mark.long
@pytest.mark.parametrize("has_shortlist", [False, True])
def test_identifier_stays_within_budget(emulator, faces, has_shortlist):
    """The chunk is the worst case: probes that need one crop and six, with aligned and unaligned best crops."""
    model = Identifier(None, device="cuda")
    override_config(model, subspace={"max_exhaustive_classes": 2 if has_shortlist else 3})
    model.fit(faces.images[:12:2], faces.labels[:12:2])
    assert (get_matcher(model).unaligned.shortlist is not None) == has_shortlist

    occluded = synthetic.occlude(faces.probes[:4], 0.6, np.random.default_rng(0))
    probes = np.stack([faces.images[0], faces.probes[-1], *occluded])
    model.identify(probes)
    emulator.clear_event_log()
    assert {1, 6} <= set(model.identify(probes).n_iter)

    events = emulator.event_log
    assert events.launches.count("compare_regions") == 2
    assert len(events.launches) <= 250
    assert len(events.uploads) <= 3
    assert len(events.synchronizations) <= 14
