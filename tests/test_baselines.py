"""The baseline methods of `bench.papers`, on generated faces."""

import numpy as np
import pytest
from scipy.optimize import linprog

from bench import papers
from bench.baselines.pixels import solve_sparse_coding
from fastrkr import synthetic
from tests.commands import write_png


def measure_accuracy(name, faces, probes):
    model = papers.create_models()[name].fit(faces.images, faces.labels)
    return np.mean(model.predict(probes) == faces.probe_labels)


@pytest.mark.parametrize("name", papers.create_models())
def test_method_identifies_generated_faces(faces, name):
    assert measure_accuracy(name, faces, faces.probes) > (0.85 if name == "Original SRC" else 0.9)


@pytest.mark.parametrize("name", ["RASR", "Huang"])
def test_alignment_improves_on_src_for_shifted_probes(faces, name):
    probes = synthetic.displace(faces.probes, dx=4, dy=-4)
    assert measure_accuracy(name, faces, probes) > measure_accuracy("SRC", faces, probes) + 0.85


def test_sparse_coding_reaches_the_linear_program_optimum(rng):
    gallery = rng.standard_normal((8, 40), np.float32) / 40**0.5
    probe = gallery[:1] + 0.5 * (rng.random(40) < 0.2).astype(np.float32)
    atoms = np.hstack([gallery.T, np.eye(40)])
    min_l1_norm = linprog(np.ones(96), A_eq=np.hstack([atoms, -atoms]), b_eq=probe[0]).fun

    alpha, errors = solve_sparse_coding(gallery, probe, 2000)
    assert abs(alpha).sum() + abs(errors).sum() == pytest.approx(min_l1_norm, rel=1e-3)
    np.testing.assert_allclose(alpha @ gallery + errors, probe, atol=1e-3)


def test_command_evaluates_user_directories(tmp_path, capsys, faces):
    for directory, images, labels in (
        ("known", faces.images[:12], faces.labels),
        ("probes", faces.probes[:9], faces.probe_labels),
    ):
        for index, image in enumerate(images):
            write_png(tmp_path / directory / str(labels[index]) / f"{index}.png", image)

    papers.main(["--gallery", str(tmp_path / "known"), "--probes", str(tmp_path / "probes")])
    assert "| SLF-RKR l2 | 100.0 |" in capsys.readouterr().out
