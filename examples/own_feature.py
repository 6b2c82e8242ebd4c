"""A custom feature extractor: histograms of gradient orientations, in a grid of blocks."""

import numpy as np

from fastrkr import RKR, ops, synthetic


class OrientationHistograms:
    def fit(self, frames, class_indices):
        self.block_sizes_ = [4 * 12] * 20  # 5x4 blocks, of 2x2 cells with 12 bins each
        return self

    def transform(self, frames):
        gradient_y, gradient_x = np.gradient(frames.astype(float), axis=(1, 2))
        codes = np.round(np.arctan2(gradient_y, gradient_x) / np.pi * 6).astype(int) % 12
        return ops.pooled_histograms(codes, 12, levels=[(5, 4)])


images, labels = synthetic.faces(20, 6)
model = RKR(OrientationHistograms()).fit(images[::2], labels[::2])
print(f"rank-1 accuracy: {model.score(images[1::2], labels[1::2]):.0%}")
