"""Compare `Identifier` with and without dlib's ResNet, and the ResNet alone: python -m bench.networks [WORD ...]

It embeds about 15,000 faces. That takes a few minutes with a dlib that was built with BLAS, and half an hour without.
"""

import argparse

import numpy as np

from bench import dlib_peer, galleries, protocols, traits
from bench.tables import matches_keywords, print_header, print_percentages
from fastrkr import Identifier

CLOSED_SET_PROTOCOLS = "lfw-5", "orl-1", "masks", "lighting-5", "occlusion-60", "jitter-occluded", "jitter-occluded-50"
TRAITS = "mask", "sunglasses", "wall", "side light", "real masks"
_OPEN_SET_METRICS = (
    "rank-1 accuracy",
    "identification rate at a measured 1%",
    "identification rate",
    "impostors accepted",
)


def _create_first_split(protocol):
    return next(galleries.iter_mask_splits() if protocol == "masks" else protocols.PROTOCOLS[protocol]())


def _compute_open_set_metrics(split, labels, scores, is_accepted=None):
    """Return `_OPEN_SET_METRICS` in percent. Without `is_accepted`, the last two are NaN.

    The measured 1% sets the threshold afterward, to the score that 1% of the impostors exceed.
    """
    is_genuine = np.isin(split.truth, split.labels)
    is_correct = labels == split.truth
    is_above_threshold = scores > np.quantile(scores[~is_genuine], 0.99)
    rates = [is_correct[is_genuine].mean(), (is_correct & is_above_threshold)[is_genuine].mean(), np.nan, np.nan]
    if is_accepted is not None:
        rates[2:] = (is_correct & is_accepted)[is_genuine].mean(), is_accepted[~is_genuine].mean()
    return 100 * np.array(rates)


def _print_lfw_large_rows(identifier, fused, dlib_only):
    split = galleries.create_lfw_large_split()
    columns = []
    for model in (identifier, fused):
        matches = model.fit(split.gallery, split.labels, split.box).identify(split.probes, split.box)
        columns.append(_compute_open_set_metrics(split, matches.labels[:, 0], matches.scores[:, 0], matches.accepted))
    dlib_only.fit(split.gallery, split.labels, split.box)
    columns.append(_compute_open_set_metrics(split, *dlib_only.find_nearest(split.probes, split.box)))

    for metric, *percentages in zip(_OPEN_SET_METRICS, *columns, strict=True):
        print_percentages(f"`lfw-large`, {metric}", percentages)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only rows that contain one of these; 'trait' selects all traits")
    keywords = parser.parse_args().words
    fused = Identifier(embedder=dlib_peer.embed_with_cache)
    models = Identifier(), fused, dlib_peer.NearestEmbedding(dlib_peer.embed_with_cache)

    print_header("Protocol", "`Identifier()`", "With dlib", "dlib alone")
    for name in CLOSED_SET_PROTOCOLS:
        if matches_keywords(name, keywords):
            split = _create_first_split(name)
            print_percentages(f"`{name}`", [protocols.measure_accuracy(model, [split]) for model in models])
    if matches_keywords("lfw-large", keywords):
        _print_lfw_large_rows(*models)

    print()
    print_header("Trait, with dlib", *traits.HEADINGS)
    for name in TRAITS:
        if matches_keywords(f"trait {name}", keywords):
            print_percentages(name.capitalize(), traits.measure_target_rates(fused, traits.TRAITS[name](seed=0)))


if __name__ == "__main__":
    main()
