"""The penalties on the coefficients. Within one solver step, both have the form ridge * |alpha - center|^2."""

from dataclasses import dataclass

from fastrkr.validation import check_choice, check_positive

MAX_LAM = 1e9  # far above any useful value; the squares of much larger values would overflow float32
_DEFAULT_LAMS = {"l2": 0.1, "l1": 0.005}  # the values in the SLF-RKR paper


@dataclass(frozen=True)
class Penalty:
    name: str
    lam: float

    @classmethod
    def create(cls, name: str, lam: float | None) -> "Penalty":
        check_choice("penalty", name, _DEFAULT_LAMS)
        return cls(name, _DEFAULT_LAMS[name] if lam is None else check_positive("lam", lam, MAX_LAM))

    @property
    def is_sparse(self) -> bool:
        return self.name == "l1"

    @property
    def ridge(self) -> float:
        """The weight of the quadratic term. For l1 it is ADMM's rho, which affects speed but not the solution."""
        return 5 * self.lam**0.5 if self.is_sparse else self.lam


L2 = Penalty("l2", _DEFAULT_LAMS["l2"])
