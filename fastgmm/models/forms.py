"""The forms in which covariances and scatters are stored, and the algebra on each.

The kernels know these forms, and no families. Matrices have the shape (B, C, D, E): C is 1 if
the K components share one matrix and K otherwise, and E is 1 if only the diagonal is kept and D
otherwise.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from fastgmm.kernels import layout
from fastgmm.kernels.cpu.cholesky import inverse_cholesky, triangular_gram
from fastgmm.kernels.runtime.threads import one_thread

Threads = Callable[[], int]


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """Return a writable view of the diagonals: (..., D, E) to (..., D)."""
    return matrices[..., 0] if matrices.shape[-1] == 1 else np.einsum("...ii->...i", matrices)


class Form:
    """A dense matrix for each component. The other forms override what differs."""

    name = "full"
    scatter = layout.FULL
    shared = False  # whether C is 1
    isotropic = False  # whether all variances of a matrix are equal
    correlated = True  # whether E is D

    def __reduce__(self) -> tuple[Any, ...]:
        """Stay one object in each process."""
        return form_named, (self.name,)

    def shape(self, k: int, d: int) -> tuple[int, int, int]:
        """Return (C, D, E)."""
        return 1 if self.shared else k, d, d if self.correlated else 1

    def public_shape(self, k: int, d: int) -> tuple[int, ...]:
        """Return the shape of scikit-learn's ``covariances_``."""
        return (k,) * (not self.shared) + (d,) * (1 + self.correlated - self.isotropic)

    def to_public(self, matrices: np.ndarray, k: int) -> np.ndarray:
        """Convert (..., C, D, E) matrices to scikit-learn's shape."""
        kept = matrices[..., 0, :] if self.isotropic else matrices
        shape = matrices.shape[:-3] + self.public_shape(k, matrices.shape[-2])
        return np.ascontiguousarray(kept).reshape(shape)

    def from_public(self, matrices: np.ndarray, k: int, d: int) -> np.ndarray:
        """Convert from scikit-learn's shape to a batch of one, (1, C, D, E)."""
        full = np.repeat(matrices, d) if self.isotropic else matrices
        return full.reshape(1, *self.shape(k, d))

    def separate(self) -> "Form":
        """Return the form with a matrix for each component and a variance for each column."""
        return DENSE if self.correlated else DIAGONAL

    def pass_cost(self, n: int, k: int, d: int) -> float:
        """Return the rough number of operations in an iteration over ``n`` rows."""
        matrices = self.correlated * self.shape(k, d)[0]
        return n * (k * (4 * d + 30) + matrices * d * d) + matrices * d * d * (8 * d + 1000)

    def pool(self, values: np.ndarray) -> np.ndarray:
        """Sum (B, K, ...) values over the components that share a matrix, to (B, C, ...)."""
        return values.sum(axis=1, keepdims=True) if self.shared and values.shape[1] > 1 else values

    def project(self, matrices: np.ndarray) -> np.ndarray:
        """Return the nearest (..., D, E) matrices of this form; they broadcast to that shape."""
        return matrices.mean(axis=-2, keepdims=True) if self.isotropic else matrices

    def spread(self, masses: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the scatter, (B, C, D, E), of one point mass for each component."""
        if self.shared:
            return np.einsum("bki,bkj->bij", masses[..., None] * offsets, offsets)[:, None]
        return masses[..., None, None] * self.outer(offsets)

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``v v^T``, or its diagonal: (..., D) to (..., D, E)."""
        return vectors[..., :, None] * vectors[..., None, :]

    def from_variances(self, variances: np.ndarray) -> np.ndarray:
        """Return diagonal matrices: (..., D) to (..., D, E)."""
        return variances[..., None] * np.eye(variances.shape[-1])

    def times(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Multiply (..., D) vectors by (..., D, E) matrices."""
        return (matrices @ vectors[..., None])[..., 0]

    def among(self, matrices: np.ndarray, columns: list[int]) -> np.ndarray:
        """Return the part of (..., D, E) matrices that concerns some columns."""
        return matrices.take(columns, axis=-2).take(columns, axis=-1)

    def factorise(
        self, matrices: np.ndarray, threads: Threads = one_thread
    ) -> tuple[np.ndarray, bool]:
        """Return ``L^-1`` for each ``L L^T``, and whether all are positive definite.

        A factor that does not exist contains NaN.
        """
        return inverse_cholesky(matrices, threads)

    def gram(self, factors: np.ndarray) -> np.ndarray:
        """Return the inverses of the matrices that `factorise` gave these factors of."""
        return triangular_gram(factors)

    def roots(self, covariances: np.ndarray) -> np.ndarray:
        """Return (C, D, E) matrices R with ``R^T R`` each covariance, even if it is singular."""
        spreads = np.sqrt(diagonals(covariances))
        units = np.where(spreads > 0, spreads, 1.0)
        correlations = covariances / units[:, :, None] / units[:, None, :]
        with suppress(np.linalg.LinAlgError):
            roots = np.linalg.cholesky(correlations, upper=True)
            if diagonals(roots).min() > 1e-6:  # below that, rounding would blur an exact dependence
                return roots * spreads[:, None]
        values, vectors = np.linalg.eigh(correlations)
        values[values < values[:, -1:] * values.shape[1] * np.finfo(float).eps] = 0
        return (vectors * np.sqrt(values)[:, None]) @ vectors.swapaxes(1, 2) * spreads[:, None]


class _Pooled(Form):
    name, scatter, shared = "tied", layout.POOLED, True


class _Diagonal(Form):
    name, scatter, correlated = "diag", layout.DIAGONAL, False

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return np.square(vectors)[..., None]

    def from_variances(self, variances: np.ndarray) -> np.ndarray:
        return variances[..., None] * 1.0

    def times(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return matrices[..., 0] * vectors

    def among(self, matrices: np.ndarray, columns: list[int]) -> np.ndarray:
        return matrices.take(columns, axis=-2)

    def factorise(
        self, matrices: np.ndarray, threads: Threads = one_thread
    ) -> tuple[np.ndarray, bool]:
        is_definite = bool(matrices.min() > 0)
        variances = matrices if is_definite else np.where(matrices > 0, matrices, np.nan)
        return 1 / np.sqrt(variances), is_definite

    def gram(self, factors: np.ndarray) -> np.ndarray:
        return np.square(factors)

    def roots(self, covariances: np.ndarray) -> np.ndarray:
        return np.sqrt(covariances)


class _Isotropic(_Diagonal):
    name, isotropic = "spherical", True


DENSE, POOLED, DIAGONAL, ISOTROPIC = Form(), _Pooled(), _Diagonal(), _Isotropic()


def form_named(name: str) -> Form:
    """Return the form of scikit-learn's ``covariance_type`` of that name."""
    return {form.name: form for form in (DENSE, POOLED, DIAGONAL, ISOTROPIC)}[name]
