"""The solver's variables. They are rows of one table, so that one pass removes stopped probes from all of them."""

import numpy as np

from fastrkr.backend import get_backend, get_namespace
from fastrkr.backend.layout import SolverState
from fastrkr.typing import Array

_PER_PROBE_FIELDS = "step", "slope", "change", "probe_index"


class StateTable:
    """The storage of a `SolverState`, whose first `probe_count` columns are active.

    The initial state has alpha = 0, all weights 1, and the (B, P) `self_similarity` as its residuals.
    """

    def __init__(self, self_similarity: Array, n_images: int, probe_count: int, is_sparse: bool) -> None:
        xp = get_namespace(self_similarity)
        n_blocks, width = self_similarity.shape
        self._output_row_count = n_images + 2 * n_blocks
        # The rows of `SolverState.output` come first.
        self._row_counts = {"sparse" if is_sparse else "alpha": n_images, "weights": n_blocks, "residuals": n_blocks}
        self._row_counts |= dict.fromkeys(("alpha", "direction", "gradient", "previous_gradient"), n_images)
        self._row_counts |= {
            "sparse": n_images * is_sparse,
            "center": n_images * is_sparse,
            "extrapolated_weights": n_blocks,
        }

        table = get_backend(self_similarity).empty(
            (sum(self._row_counts.values()) + len(_PER_PROBE_FIELDS), width), np.float32
        )
        table.fill(0)
        self._set_table(table)

        self.state.residuals[...] = self_similarity
        self.state.weights.fill(1)
        self.state.extrapolated_weights.fill(1)
        self.state.probe_index[:probe_count] = xp.arange(1, probe_count + 1, dtype=np.float32)

    def _set_table(self, table: Array) -> None:
        self._table = table
        views = {}
        start = 0
        for name, row_count in self._row_counts.items():
            views[name] = table[start : start + row_count]
            start += row_count
        views |= dict(zip(_PER_PROBE_FIELDS, table[start:], strict=True))
        self.state = SolverState(**views, output=table[: self._output_row_count])

    def keep_columns(self, columns: Array) -> None:
        """Keep only the probes in `columns`."""
        backend = get_backend(columns)
        table = backend.empty((len(self._table), len(columns)), np.float32)
        backend.take_columns(self._table, columns, table)
        self._set_table(table)
