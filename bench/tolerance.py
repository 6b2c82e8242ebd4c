"""Plot the success rate against shift, angle and scale (MRR's Figure 2): python -m bench.tolerance [docs/tolerance.svg]

The gallery is Yale B's subsets 1 and 2, and the probes are subset 3. The success rate is the rank-1 accuracy on
displaced probes, relative to that on undisplaced ones.
"""

import sys
import warnings

import numpy as np
from matplotlib import pyplot

from bench import datasets
from bench.tables import print_header, print_row
from fastrkr import MRR, RKR, Identifier, synthetic
from fastrkr.exceptions import CropWarning

PANELS = {
    "dx": ("Shift in x, % of the face's width", np.arange(-30, 31, 5), lambda percent: 0.84 * percent),
    "dy": ("Shift in y, % of the face's height", np.arange(-30, 31, 5), lambda percent: 0.96 * percent),
    "degrees": ("Angle, degrees", np.arange(-45, 46, 7.5), lambda degrees: degrees),
    "scale": ("Scale, %", np.arange(50, 171, 10), lambda percent: percent / 100),
}
"""For each parameter of `synthetic.displace`: the axis label, the axis values, and their conversion to arguments."""
MIN_SUCCESS_RATE = 95


def main(output_path="docs/tolerance.svg"):
    warnings.simplefilter("ignore", CropWarning)  # the probes are displaced on purpose
    images, labels, subsets = datasets.load_yale()
    probes = images[subsets == 3]
    probe_labels = labels[subsets == 3]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0"})
    figure, panels = pyplot.subplots(1, 4, figsize=(12, 3), sharey=True, layout="constrained")

    print_header("Model", *(title for title, *_ in PANELS.values()))
    for model in (Identifier(), MRR(), RKR()):
        base_accuracy = model.fit(images[subsets <= 2], labels[subsets <= 2]).score(probes, probe_labels)
        ranges = []
        for panel, (parameter, (title, values, convert)) in zip(panels, PANELS.items(), strict=True):
            probe_sets = (synthetic.displace(probes, **{parameter: convert(value)}) for value in values)
            rates = np.array([100 * model.score(displaced, probe_labels) / base_accuracy for displaced in probe_sets])
            panel.plot(values, rates, ".-", label=type(model).__name__)
            panel.set(xlabel=title, ylim=(0, 103))
            tolerated_values = values[rates >= MIN_SUCCESS_RATE]
            ranges.append(f"{tolerated_values.min():g} to {tolerated_values.max():g}")
        print_row(f"`{type(model).__name__}`", *ranges)

    panels[0].set_ylabel("Success, %")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(output_path, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
