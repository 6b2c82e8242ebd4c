"""What `identify` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fastrkr.typing import HostArray


@dataclass(frozen=True, eq=False)
class Matches:
    """Results for P probes, as NumPy arrays in input order.

    A bad item has its reason in `errors`, is not accepted, has NaN for its scores, and has a label that is nobody's:
    "" among strings, -1 among numbers (lower if that is taken), and otherwise None. For a group, what follows `notes`
    is that of its image with the highest score.

    Attributes
    ----------
    labels : (P, k) array
        The best people, best first.
    scores : (P, k) float32 array
        Theirs; higher is better.
    accepted : (P,) bool array
        Whether the best person is to be believed.
    errors : (P,) array of str
        Why the probe could not be used, or "".
    notes : (P,) array of str
        Why a usable probe was not accepted, and what of it was not read; or "".
    sci : (P,) float32 array
        The sparsity concentration index, from 0, for coefficients that are spread over everyone, to 1, for one person.
        For `Identifier` it is that of the scores above zero.
    n_iter : (P,) int array
        For `RKR`, iterations. For `MRR`, Gauss-Newton steps. For `Identifier`, the crops that were read: 1, 2 or 6.
    converged : (P,) bool array
        For `RKR`, whether it met `tol`. For `MRR`, whether the fine search settled. For `Identifier`, whether alignment
        stayed solvable and inside the image.
    block_weights : (P, B) float32 array or None
        Trust in each block, from 0 to 1, row by row: 8x7 for `Identifier`, and the features' blocks for `RKR`.
    transforms : (P, 2, 3) array or None
        From (x, y) in the 96x84 aligned face to (x, y) in the caller's image. None for `RKR`.
    """

    labels: HostArray
    scores: HostArray
    accepted: HostArray
    sci: HostArray
    n_iter: HostArray
    converged: HostArray
    errors: HostArray
    notes: HostArray
    block_weights: HostArray | None = None
    transforms: HostArray | None = None

    _all_scores: HostArray | None = field(default=None, repr=False)

    @property
    def all_scores(self) -> HostArray:
        """(P, C), inside fastrkr, where they were asked for."""
        if self._all_scores is None:
            raise AttributeError("Matches hold the best people's scores; decision_function gives everyone's.")
        return self._all_scores

    def take(self, rows: Sequence[int] | HostArray) -> "Matches":
        """The results of some of the probes.

        Parameters
        ----------
        rows : sequence of int, or bool array

        Returns
        -------
        Matches
        """
        columns = (getattr(self, field.name) for field in fields(self))
        taken: list[Any] = [None if column is None else column[rows] for column in columns]
        return Matches(*taken)

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def concatenate(cls, parts: Sequence["Matches"]) -> "Matches":
        """Join results, such as those of `identify_chunks`.

        Parameters
        ----------
        parts : sequence of Matches

        Returns
        -------
        Matches
        """
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        joined: list[Any] = [None if column[0] is None else np.concatenate(column) for column in columns]
        return cls(*joined)
