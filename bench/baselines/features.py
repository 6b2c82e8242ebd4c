"""Baselines that classify SLF features or Eigenfaces (SLF-RKR, section 4)."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer
from sklearn.svm import SVC

from fastrkr import RKR, SLF, ops

_LAMS = {"l2": 0.005, "l1": 0.001}


class NearestNeighbor(ClassifierMixin, BaseEstimator):
    def fit(self, features, labels):
        self.features_ = features
        self.labels_ = np.asarray(labels)
        return self

    def predict(self, features):
        return self.labels_[ops.intersection_kernel(features, self.features_).argmax(axis=1)]


class NearestSubspace(ClassifierMixin, BaseEstimator):
    def fit(self, features, labels):
        self.classes_ = np.unique(labels)
        self.bases_ = [np.linalg.qr(features[labels == label].T.astype(np.float32))[0] for label in self.classes_]
        return self

    def predict(self, features):
        rows = features.astype(np.float32)
        return self.classes_[np.argmax([np.sum((rows @ basis) ** 2, axis=1) for basis in self.bases_], axis=0)]


def _create_coding_steps(kernel, penalty):
    """Return the steps of collaborative (l2) or sparse (l1) representation: `RKR` with one block of weight 1."""
    return Normalizer(), RKR("precomputed", kernel, penalty, _LAMS[penalty], max_iter=0, false_accept_rate=None)


def _flatten_images(images):
    return np.reshape(images, (len(images), -1)).astype(np.float32)


def create_slf_baselines(slf=None):
    """Return a pipeline for each of the paper's classifiers of `slf` features, by its name in the paper."""
    classifiers = {
        "NN": [NearestNeighbor()],
        "LRC": [NearestSubspace()],
        "HISVM": [SVC(kernel=ops.intersection_kernel)],
        "CRC": _create_coding_steps("linear", "l2"),
        "KCRC": _create_coding_steps("gaussian", "l2"),
        "SRC": _create_coding_steps("linear", "l1"),
        "KSRC": _create_coding_steps("gaussian", "l1"),
    }
    return {f"SLF+{name}": make_pipeline(slf or SLF(), *steps) for name, steps in classifiers.items()}


def create_eigenface_src():
    pca = PCA(0.9999, svd_solver="full")
    return make_pipeline(FunctionTransformer(_flatten_images), Normalizer(), pca, *_create_coding_steps("linear", "l1"))
