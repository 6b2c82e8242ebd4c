"""Plotting an evaluation's CMC curve, ROC curve and confusions."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fastrkr import files
from fastrkr.report.metrics import Outcomes

_CREATOR = "fastrkr evaluate"
_MAX_PLOT_BYTES = 8 << 20


def _is_plot(path: Path) -> bool:
    """Return whether the file's metadata names `_CREATOR`. A PDF stores its metadata near the end."""
    signatures = f"Software\0{_CREATOR}", f"<dc:title>{_CREATOR}</dc:title>", f"/Creator ({_CREATOR})"
    data = files.read_prefix(path, _MAX_PLOT_BYTES)
    return any(signature.encode() in data for signature in signatures)


PLOT_FILE_TYPE = files.FileType("a fastrkr plot", _is_plot, is_private=False)


def get_plot_format(path: Path) -> str:
    """Return the format for the suffix of `path`. An unsupported suffix or a missing Matplotlib raises."""
    if find_spec("matplotlib") is None:
        raise ImportError("Plotting requires Matplotlib; install fastrkr's 'plots' extra.")
    plot_format = path.suffix.lower().removeprefix(".") or "png"
    if plot_format not in ("png", "svg", "pdf"):
        raise ValueError(f"The plot path {path} must end in .png, .svg or .pdf.")
    return plot_format


def draw_plots(closed_set: Outcomes, open_set: Outcomes | None, path: Path) -> None:
    plot_format = get_plot_format(path)
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    cmc_axes, roc_axes, confusion_axes = figure.subplots(1, 3)

    cmc = closed_set.compute_cmc()
    cmc_axes.plot(np.arange(1, len(cmc) + 1), 100 * cmc, ".-")
    cmc_axes.set(title="Cumulative match", xlabel="Rank", ylabel="Right, %", ylim=(100 * cmc[0] - 2, 100.2))

    roc_axes.set(title="True against false accepts", xlabel="Strangers accepted, %", ylabel="Accepted and right, %")
    if open_set:
        roc_axes.plot(*(100 * rate for rate in open_set.compute_roc()))
        roc_axes.plot(*(100 * rate for rate in open_set.compute_accept_rates()), "o", label="The gallery's threshold")
        roc_axes.set_xscale("symlog", linthresh=1)
        roc_axes.set_xticks([0, 1, 10, 100], ["0", "1", "10", "100"])
        roc_axes.set_xlim(-0.1, 110)
        roc_axes.legend(loc="lower right")

    confusions = closed_set.count_confusions()[::-1]
    confusion_axes.barh(range(len(confusions)), [count for _, count in confusions])
    confusion_axes.set_yticks(
        range(len(confusions)), [pair.encode(errors="replace").decode() for pair, _ in confusions], parse_math=False
    )
    confusion_axes.set(title="Most confused" if confusions else "No confusions", xlabel="Probes")
    confusion_axes.set_xlim(0, max([count for _, count in confusions], default=1) * 1.05)
    for axes in (cmc_axes, confusion_axes):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    metadata = {"Software" if plot_format == "png" else "Creator": _CREATOR}
    with files.open_atomic(path, PLOT_FILE_TYPE) as file:
        figure.savefig(file, format=plot_format, dpi=110, metadata=metadata)
