"""Covariance families.

Inside the library every family's matrices have the shape (C, D, E): C is 1 if the components share
one matrix and K otherwise, and E is 1 if only the diagonal is kept and D otherwise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.kernels import layout


@dataclass(frozen=True)
class Family:
    """A constraint on the components' covariances."""

    name: str
    scatter: int
    isotropic: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Stay one object in each process, as families are compared by identity."""
        return family_named, (self.name,)

    @property
    def diagonal(self) -> bool:
        """Whether the features are independent within a component."""
        return self.scatter == layout.DIAGONAL

    @property
    def shared(self) -> bool:
        """Whether all components have the same covariance."""
        return self.scatter == layout.POOLED

    def shape(self, k: int, d: int) -> tuple[int, int, int]:
        """Return (C, D, E)."""
        return 1 if self.shared else k, d, 1 if self.diagonal else d

    def public_shape(self, k: int, d: int) -> tuple[int, ...]:
        """Return the shape of scikit-learn's ``covariances_``."""
        return (k,) * (not self.shared) + (d,) * (2 - self.diagonal - self.isotropic)

    def to_public(self, matrices: np.ndarray, k: int) -> np.ndarray:
        """Convert one model's (C, D, E) matrices to scikit-learn's shape."""
        kept = matrices[:, 0] if self.isotropic else matrices
        return np.ascontiguousarray(kept).reshape(self.public_shape(k, matrices.shape[1]))

    def from_public(self, matrices: np.ndarray, k: int, d: int) -> np.ndarray:
        """Convert from scikit-learn's shape to a batch of one, (1, C, D, E)."""
        full = np.repeat(matrices, d) if self.isotropic else matrices
        return full.reshape(1, *self.shape(k, d))

    def n_parameters(self, k: int, d: int) -> int:
        """Count a mixture's free parameters: weights, means and covariances."""
        each = 1 if self.isotropic else d if self.diagonal else d * (d + 1) // 2
        return k - 1 + k * d + each * (1 if self.shared else k)

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``v v^T``, or its diagonal: (..., D) to (..., D, E)."""
        if self.diagonal:
            return np.square(vectors)[..., None]
        return vectors[..., :, None] * vectors[..., None, :]

    def constrain(self, matrices: np.ndarray) -> np.ndarray:
        """Return the family's nearest (..., D, E) matrices; the result broadcasts to that shape."""
        return matrices.mean(axis=-2, keepdims=True) if self.isotropic else matrices

    def from_variances(self, variances: np.ndarray) -> np.ndarray:
        """Return diagonal matrices: (..., D) to (..., D, E)."""
        return variances[..., None] * (1.0 if self.diagonal else np.eye(variances.shape[-1]))


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """Return a view of the diagonals: (..., D, E) to (..., D)."""
    return matrices[..., 0] if matrices.shape[-1] == 1 else matrices.diagonal(0, -2, -1)


FULL = Family("full", layout.FULL)
TIED = Family("tied", layout.POOLED)
DIAG = Family("diag", layout.DIAGONAL)
SPHERICAL = Family("spherical", layout.DIAGONAL, isotropic=True)
FAMILIES = {family.name: family for family in (FULL, TIED, DIAG, SPHERICAL)}


def family_named(name: str) -> Family:
    """Return the family that ``covariance_type`` names."""
    return FAMILIES[name]
