"""Compare `RKR`'s rank-1 labels with those of a converged float64 direct solve: python -m bench.agreement"""

import numpy as np
from threadpoolctl import threadpool_limits

from bench.peers import DirectRKR
from bench.protocols import iter_occlusion_splits
from fastrkr import RKR


def main():
    is_equal = []
    for split in iter_occlusion_splits(50):
        with threadpool_limits(1):
            reference = DirectRKR(split.gallery, split.labels, 0.6, np.float64, tol=1e-6, max_iter=100)
            expected = reference.predict(split.probes)
        is_equal.append(RKR(tau=0.6).fit(split.gallery, split.labels).predict(split.probes) == expected)
    print(f"occlusion-50: {np.mean(is_equal):.1%} of {np.size(is_equal)} rank-1 labels agree")


if __name__ == "__main__":
    main()
