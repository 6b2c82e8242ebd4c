"""The emulator differs from NumPy where CuPy does, and rejects calls that would be wrong on a GPU."""

import pickle

import numpy as np
import pytest


def test_results_differ_from_numpy_as_in_cupy(emulator):
    values = emulator.ones((3, 3))
    assert (values.T * 2).flags.c_contiguous
    assert np.isnan(emulator.linalg.cholesky(-values).get()).all()


def test_rejects_calls_that_are_wrong_or_slow_in_cupy(emulator):
    values = emulator.ones((3, 3))
    for call, message in [
        (lambda: values.var(dtype="f8"), "computes the mean"),
        (lambda: emulator.einsum("ij,ij->i", values, values), "einsum is rejected"),
        (lambda: pickle.dumps(values), "was pickled"),
        (lambda: values + np.ones(()), "NumPy array was mixed"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_rejects_arrays_of_other_devices_and_streams(emulator, monkeypatch):
    monkeypatch.setattr(emulator.settings, "device_count", 2)
    values = emulator.ones((3, 3))
    with emulator.cuda.Device(1), pytest.raises(ValueError, match="device 0 was used on device 1"):
        values.sum()
    with emulator.cuda.Stream(), pytest.raises(RuntimeError, match="another stream"):
        values.sum()
