"""`Densities`: all that a pass needs to know of a model."""

from typing import NamedTuple

import numpy as np

from fastgmm.models.forms import Form


def log_weights(weights: np.ndarray) -> np.ndarray:
    """Return the logarithms of mixing weights, of which some may be zero."""
    if np.count_nonzero(weights) == weights.size:  # quicker than entering `errstate`
        return np.log(weights)
    with np.errstate(divide="ignore"):
        return np.log(weights)


class Densities(NamedTuple):
    """For each component of B models, a normal density and a log offset."""

    form: Form
    log_weights: np.ndarray  # (B, K); they need not be normalised
    means: np.ndarray  # (B, K, D)
    factors: np.ndarray  # (B, C, D, E), lower triangular, with factor^T factor the precision

    @classmethod
    def nearest_mean(cls, form: Form, means: np.ndarray, scale: np.ndarray) -> "Densities":
        """Return densities under which the best component is the nearest.

        Distances are in units of ``scale``, which is (D,) or (B, D).
        """
        n_models, k, d = means.shape
        factors = np.empty((n_models, *form.shape(k, d)))
        factors[...] = form.from_variances(1 / scale[..., None, :])
        return cls(form, np.zeros((n_models, k)), means, factors)

    @classmethod
    def concatenate(cls, batches: "list[Densities]") -> "Densities":
        """Join batches into one."""
        _, *parts = zip(*batches, strict=True)
        return cls(batches[0].form, *map(np.concatenate, parts))

    def separate(self) -> "Densities":
        """Return the same densities with a factor for each component and a scale for each column.

        Missing values need that, since each component fills them in its own way.
        """
        copies = self.means.shape[1] // self.factors.shape[1]
        return self._replace(form=self.form.separate(), factors=self.factors.repeat(copies, 1))

    def reach(self) -> np.ndarray:
        """Return the most by which any factor multiplies each column, (D,)."""
        return np.abs(self.factors).max(axis=(0, 1, 2 if self.form.correlated else 3))

    def mean_gradient(self, counts: np.ndarray, centroids: np.ndarray) -> np.ndarray:
        """Return the gradient in the means: ``precision N_k (centroid - mean)``."""
        pulls = counts[..., None] * (centroids - self.means)
        return self.form.times(self.form.gram(self.factors), pulls)
