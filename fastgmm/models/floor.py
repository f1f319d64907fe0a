"""The floor: the constraint on covariances that keeps the likelihood bounded.

It follows from the data's `Profile` alone, so every K, family and seed maximises one function, and
an optimum that does not touch it is the true maximum-likelihood one. It has two parts:

- ``Sigma >= diag(f)`` as matrices. For a rounded column, f is half its step, squared. At that width
  a normal's density sums to 1 over the lattice within 1.5%, so sitting on one value gains nothing.
  Clipping the eigenvalues in units of f is the exact M-step (Hathaway, 1985; Ingrassia, 2004).
- No variance is below half the spacing of its column's values around the component's mean,
  squared. That does the same for uneven lattices, such as log(1 + count), for point masses, and
  for a few rows that lie close by chance.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.profile import Profile
from fastgmm.kernels.cpu.estimation import floor_kernel
from fastgmm.models.forms import DENSE, diagonals
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics

# Of its own variance, in each column, so that a wide matrix survives rounding. Missing values are
# solved through the precision matrix, which needs more digits.
_RELATIVE, _RELATIVE_WITH_MISSING = 1e-14, 1e-10
_SHARE_WITHOUT_ROWS = 1e-6  # of a column's typical variance
_TOUCHING = 0.01  # of a column's floor, that must have been added for the floor to bind in it


def _clip_eigenvalues(matrices: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return what must be added to (M, D, D) matrices for each to be at least its diag(floor).

    In units of the floor, eigenvalues span up to 14 orders of magnitude and only those below 1
    matter. So they are taken from ``(Sigma + F)^-1``, in which those are the largest.
    """
    lift = floors.copy()
    for _ in range(16):
        factors, is_definite = DENSE.factorise((matrices + DENSE.from_variances(lift))[None])
        if is_definite:
            break
        # Sums in float32 can be indefinite by far more than the floor.
        lift[np.isnan(factors[0]).any(axis=(1, 2))] *= 10
    units = np.sqrt(lift)
    inverses, axes = np.linalg.eigh(DENSE.gram(np.nan_to_num(factors) * units[:, None])[0])
    axes *= units[..., None] * np.sqrt(2 - 1 / np.maximum(inverses, 0.5))[:, None]
    added = axes @ axes.swapaxes(1, 2)
    return (added + added.swapaxes(1, 2)) / 2


class Floor(NamedTuple):
    """The floor of one table, or of a table for each of B models."""

    profile: Profile
    owners: np.ndarray  # (1,) or (B,): the profile's table that each model is fitted to
    relative: float
    least: np.ndarray | None = None  # (K, D): variances to hold, where the spacing is not known
    seen: np.ndarray | None = None  # (D,): the share of each column that is observed, if not all

    @classmethod
    def of(cls, profile: Profile, has_missing: bool = False) -> "Floor":
        """Return the floor of each table that was profiled."""
        n_tables, d = profile.floors.shape
        relative = math.sqrt(d) * (_RELATIVE_WITH_MISSING if has_missing else _RELATIVE)
        return cls(profile, np.arange(n_tables), relative)

    @classmethod
    def without_rows(cls, statistics: Statistics, known: np.ndarray | float = 0.0) -> "Floor":
        """Return the (D,) floor that is ``known``, or where that is 0, one from the statistics."""
        guess = statistics.typical_variances()
        if not guess.all():
            overall = statistics.joined().typical_variances()
            guess = np.where(guess > 0, guess, np.where(overall > 0, overall, 1.0))
        floors = np.where(
            np.greater(known, 0), known, np.maximum(_SHARE_WITHOUT_ROWS * guess, 1e-300)
        )
        return cls.of(Profile.of_floors(floors))

    @property
    def variances(self) -> np.ndarray:
        """The diagonal f, (1, D) or (B, D)."""
        return self.profile.floors[self.owners]

    def select(self, models: np.ndarray) -> "Floor":
        """Return the floor of some of the models."""
        return self if len(self.owners) == 1 else self._replace(owners=self.owners[models])

    def at(self, means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, bool, np.ndarray]:
        """Return the (B, K, D) least variances, whether any is breached, and ``Sigma - F``."""
        profile, least, above = self.profile, np.empty(means.shape), np.empty(covariances.shape)
        spacing = profile.floors, profile.values, profile.gaps, profile.lengths, profile.widest
        is_breached = floor_kernel()(
            means, covariances, *spacing, self.owners, self.relative, least, above
        )
        if self.least is None:
            return least, is_breached, above
        return np.maximum(least, self.least), True, above

    def impose(self, mixture: Mixture) -> np.ndarray | None:
        """Raise covariances to the floor in place, and return the (B, C, D) floors that bind."""
        form, covariances, binding = mixture.form, mixture.covariances, None
        least, is_breached, above = self.at(mixture.means, covariances)
        if form.correlated and not (found := form.factorise(above))[1]:
            below = np.isnan(found[0]).any(axis=(2, 3))
            floors = np.maximum(self.variances[:, None], self.relative * diagonals(covariances))
            covariances[below] += (added := _clip_eigenvalues(covariances[below], floors[below]))
            binding = np.zeros(floors.shape)
            binding[below] = floors[below] * (diagonals(added) > _TOUCHING * floors[below])
        if not is_breached:
            return binding
        variances = diagonals(covariances)
        least = form.pool(least * mixture.weights[..., None]) if form.shared else least
        binding = np.where(variances < least, least, 0.0 if binding is None else binding)
        least = least.max(axis=2, keepdims=True) if form.isotropic else least
        np.maximum(variances, least, out=variances)
        return binding
