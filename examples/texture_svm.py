"""An intersection-kernel SVM that classifies three textures by their local binary patterns."""

import numpy as np
from skimage import data
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from fastrkr import ops

tiles = [texture.reshape(16, 32, 16, 32).swapaxes(1, 2) for texture in (data.brick(), data.grass(), data.gravel())]
images, labels = np.reshape(tiles, (-1, 32, 32)), np.repeat(["brick", "grass", "gravel"], 256)

codes = ops.lbp(images, radius=1)
histograms = ops.pooled_histograms(codes, 59, levels=[(1, 1)], sub_blocks=[(1, 1)], binning="uniform")
scores = cross_val_score(SVC(kernel=ops.intersection_kernel), histograms, labels)
print(f"accuracy: {scores.mean():.0%}")
