"""The table and the chart of speedups, from the throughputs of one run."""

from typing import NamedTuple


class Measurement(NamedTuple):
    group: str
    name: str
    """It starts with "fastrkr" unless the implementation is a peer."""
    throughput: float
    """Units per second."""
    unit: str
    accuracy: float | None
    """The rank-1 accuracy as a fraction, or None if the result is not labels."""
    targets: dict
    """The target speedup, or None, by the name of a peer."""
    is_charted: bool

    @property
    def is_peer(self):
        return not self.name.startswith("fastrkr")

    @property
    def short_name(self):
        return self.name.removeprefix("fastrkr").strip()


def iter_comparisons(measurements):
    """Yield each measurement of fastrkr with each of its peers, or with None if it has none.

    Its peers are those in its `targets`, and those in its group that no measurement of fastrkr has in its `targets`.
    """
    for subject in (item for item in measurements if not item.is_peer):
        group = [item for item in measurements if (item.group, item.unit) == (subject.group, subject.unit)]
        targeted_names = {name for item in group if not item.is_peer for name in item.targets}
        peers = [
            item for item in group if item.is_peer and (item.name in subject.targets or item.name not in targeted_names)
        ]
        yield from ((subject, peer) for peer in peers or [None])


def _format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_throughput(measurement, unit_suffix=""):
    accuracy = "" if measurement.accuracy is None else f", {measurement.accuracy:.1%} rank-1"
    return _format_number(measurement.throughput) + unit_suffix + accuracy


def format_table(measurements):
    """Yield the lines of a Markdown table."""
    yield "| Workload | fastrkr | Throughput | Peer | Peer throughput | Speedup |"
    yield "| --- " * 6 + "|"
    for subject, peer in iter_comparisons(measurements):
        cells = [subject.group, subject.short_name, _format_throughput(subject, f" {subject.unit}/s"), "", "", ""]
        if peer:
            cells[3:] = peer.name, _format_throughput(peer), f"{_format_number(subject.throughput / peer.throughput)}x"
        yield f"| {' | '.join(cells)} |"


def format_missed_targets(measurements):
    """Yield a line for each speedup that is below its target."""
    for subject, peer in iter_comparisons(measurements):
        if peer and subject.throughput / peer.throughput < (target := subject.targets.get(peer.name) or 0):
            yield f"Below its target of {target}x: {subject.short_name} against {peer.name}, on {subject.group}."


def _format_bar_label(speedup, subject, peer):
    label = f"{_format_number(speedup)}x"
    if None in (subject.accuracy, peer.accuracy):
        return label
    return f"{label}   {subject.accuracy:.0%} rank-1, against {peer.accuracy:.0%}"


def write_chart(measurements, title, path):
    """Write a bar chart of the speedups to `path`, in the table's order. Return False if there are none to plot."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [
        (subject, peer)
        for subject, peer in iter_comparisons(measurements)
        if peer and subject.is_charted and peer.is_charted
    ]
    if not rows:
        return False

    speedups = [subject.throughput / peer.throughput for subject, peer in rows]
    names = [f"{subject.group}: {subject.short_name} against {peer.name}".replace("`", "") for subject, peer in rows]
    bar_labels = [_format_bar_label(speedup, *row) for speedup, row in zip(speedups, rows, strict=True)]
    colors = ["#2b6cb0" if speedup >= 1 else "#c05621" for speedup in speedups]

    figure = Figure(figsize=(11, 1.1 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(rows)), [speedup - 1 for speedup in speedups], left=1, color=colors)
    axes.bar_label(bars, bar_labels, padding=4, fontsize=9)
    axes.set_yticks(range(len(rows)), names, fontsize=9, parse_math=False)
    axes.set(xscale="log", xlim=(min(1, min(speedups) / 2), 25 * max(speedups)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("Speedup over the peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, fontsize=11)

    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "0"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
    return True
