"""Generated block histograms, for the tests of coding."""

BLOCK_SIZES = [16, 30, 7, 40, 16, 21]


def generate_histograms(rng, probe_count, mean_count=6):
    """Return a gallery of 23 rows, and probes that are near some of them except in their first two blocks."""
    means = rng.gamma(2, mean_count / 2, (23, sum(BLOCK_SIZES)))
    gallery, probes = rng.poisson(means), rng.poisson(means[rng.integers(23, size=probe_count)])
    probes[:, :46] = rng.poisson(2 * mean_count, (probe_count, 46))
    return gallery, probes
