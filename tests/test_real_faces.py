"""Accuracy on real faces, on a few splits of each protocol. `python -m bench.accuracy` runs all of the splits."""

import pytest

from bench import galleries, main_job, real, traits
from bench.protocols import PROTOCOLS, iter_lighting_splits, iter_occlusion_splits, measure_accuracy
from fastrkr import MRR, RKR, Identifier

pytestmark = [pytest.mark.usefixtures("data_directory"), pytest.mark.long]


def test_rkr_is_accurate_under_varied_lighting():
    assert measure_accuracy(RKR(), iter_lighting_splits(10, split_count=2)) > 96.5


def test_rkr_is_accurate_under_occlusion():
    assert measure_accuracy(RKR(tau=0.6), iter_occlusion_splits(50)) > 94


def test_mrr_is_accurate_on_shifted_probes():
    assert measure_accuracy(MRR(n_candidates=10), PROTOCOLS["shift"]()) >= 93.6


def test_enroll_and_identify_commands_are_accurate():
    accuracy, identification_rate = main_job.run_job("auto")
    assert accuracy >= 98
    assert identification_rate >= 85


@pytest.mark.parametrize(
    ("protocol", "min_accuracy"), [("jitter-occluded-50", 92), ("occlusion-60", 97), ("orl-1", 88), ("lfw-5", 86)]
)
def test_identifier_is_accurate_on_the_first_split(protocol, min_accuracy):
    assert measure_accuracy(Identifier(None), [next(PROTOCOLS[protocol]())]) >= min_accuracy


def test_identifier_is_accurate_under_real_masks():
    assert measure_accuracy(Identifier(None), galleries.iter_mask_splits()) >= 53


def test_class_with_100_images_preserves_identifier_rates():
    balanced = real.evaluate_split(Identifier(), galleries.create_imbalanced_split(5))
    imbalanced = real.evaluate_split(Identifier(), galleries.create_imbalanced_split(100))
    assert imbalanced.identification_rate >= 0.9 * balanced.identification_rate > 30
    assert imbalanced.false_accept_rate <= 1.5


@pytest.mark.parametrize("trait", ["mask", "sunglasses", "side light"])
def test_shared_trait_does_not_cause_false_matches(trait):
    rates = traits.measure_target_rates(Identifier(), traits.TRAITS[trait]())
    assert rates.impostors <= 5
    assert rates.other_classes <= 5
    assert rates.target_class >= 80
