"""Output files replace only their own type, survive failed writes, and keep their owner and private mode."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from fastrkr import compat, load
from tests.commands import run_cli, run_python
from tests.conftest import require_module

pytestmark = pytest.mark.usefixtures("face_directories")

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(
    "command",
    ["identify known probes/p1 --report", "identify known probes/p1 -o", "evaluate known -o", "demo --report"],
)
def test_output_does_not_replace_file_of_other_type(command):
    Path("notes.csv").write_text("path,x,y,width,height\n")
    Path("page.html").write_text("<!DOCTYPE html><title>Unrelated</title>")
    for path in map(Path, ("probes/p0/00.png", "notes.csv", "page.html")):
        original_contents = path.read_bytes()
        assert "would be overwritten" in run_cli(*command.split(), path, exit_code=2).stderr
        assert path.read_bytes() == original_contents


def test_plots_and_lbph_models_do_not_replace_photo(faces):
    require_module("cv2")
    photo_path = "probes/p0/00.png"
    original_contents = Path(photo_path).read_bytes()
    assert "would be overwritten" in run_cli("evaluate", "known", "--plots", photo_path, exit_code=2).stderr

    recognizer = compat.LBPHFaceRecognizer_create()
    recognizer.train(faces.images, faces.labels)
    with pytest.raises(ValueError, match="not an LBPH model"):
        recognizer.write(photo_path)
    assert Path(photo_path).read_bytes() == original_contents


@pytest.mark.long
def test_output_replaces_file_of_same_type():
    for _ in range(2):
        run_cli("identify", "known", "probes/p0", "-o", "out.csv", "--report", "out.html")
        run_cli("identify", "known", "probes/p0", "-o", "out.jsonl")
        for plot_suffix, rows_suffix in (("png", "csv"), ("svg", "jsonl"), ("pdf", "csv")):
            run_cli("evaluate", "known", "-o", f"metrics.{rows_suffix}", "--plots", f"curves.{plot_suffix}")

    assert len(Path("out.csv").read_text().splitlines()) == 4
    assert not list(Path().glob(".*"))
    run_cli("identify", "known", "probes/p0", "-o", os.devnull)


def test_interrupted_run_keeps_previous_output(monkeypatch):
    run_cli("identify", "known", "probes", "-o", "out.csv")
    original_contents = Path("out.csv").read_bytes()

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastrkr.cli.identify._iter_rows", raise_interrupt)
    run_cli("identify", "known", "probes", "-o", "out.csv", exit_code=130)
    assert Path("out.csv").read_bytes() == original_contents


def test_saving_backup_keeps_revision_check_of_original_file():
    run_cli("enroll", "g.rkr", "known")
    model = load("g.rkr")
    model.save("backup.rkr")
    run_cli("enroll", "g.rkr", "probes/p4", "--label", "ada")

    with pytest.raises(ValueError, match="has changed since"):
        model.save("g.rkr")
    assert "ada" in load("g.rkr").classes_


@requires_posix
@pytest.mark.parametrize("name", ["model.yml", "model.xml.gz"])
def test_full_disk_leaves_old_lbph_model(tmp_path, name):
    require_module("cv2")
    code = """
import resource, signal, sys
from fastrkr import compat, synthetic
recognizer = compat.LBPHFaceRecognizer_create()
recognizer.train(*synthetic.faces(3, 3))
recognizer.write(sys.argv[1])
original_contents = open(sys.argv[1], "rb").read()
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (len(original_contents) // 2,) * 2)
try:
    recognizer.write(sys.argv[1])
except OSError:
    print(open(sys.argv[1], "rb").read() == original_contents)
"""
    assert run_python("-c", code, tmp_path / name) == "True"


@requires_posix
def test_read_only_gallery_is_not_replaced():
    run_cli("enroll", "g.rkr", "known")
    os.chmod("g.rkr", 0o400)
    original_contents = Path("g.rkr").read_bytes()

    with pytest.raises(PermissionError, match="read-only"):
        load("g.rkr").remove("p0").save("g.rkr")
    assert "read-only" in run_cli("remove", "g.rkr", "p0", exit_code=2).stderr
    assert (Path("g.rkr").read_bytes(), get_mode("g.rkr")) == (original_contents, 0o400)


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root can change a file's owner")
def test_root_preserves_owner_group_and_mode_of_gallery():
    run_cli("enroll", "original.rkr", "known")
    shutil.copy("original.rkr", "g.rkr")  # the copy has no lock file yet
    os.chown("g.rkr", 1234, 5678)
    os.chmod("g.rkr", 0o640)

    run_cli("remove", "g.rkr", "p0")
    assert (os.stat("g.rkr").st_uid, os.stat("g.rkr").st_gid, get_mode("g.rkr")) == (1234, 5678, 0o640)
    assert all(path.stat().st_uid == 1234 for path in Path().glob(".g.rkr.*"))


@requires_posix
def test_report_is_readable_only_by_owner():
    for _ in range(2):
        run_cli("identify", "known", "probes/p0", "--report", "out.html")
        assert get_mode("out.html") == 0o600
        os.chmod("out.html", 0o644)
