"""`Mixture`: a batch of models. Each covariance family is a subclass.

A family names its storage `form`, counts its parameters, and may `constrain` the M-step. It
inherits the rest. docs/adding-a-model.md works through an example.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from fastgmm.kernels.cpu.estimation import estimate_kernel
from fastgmm.kernels.runtime.threads import one_thread
from fastgmm.models import sampling
from fastgmm.models.densities import Densities, log_weights
from fastgmm.models.forms import Form, Threads, diagonals
from fastgmm.models.statistics import Statistics

Family = type["Mixture"]
FAMILIES: dict[str, Family] = {}  # by the name that `covariance_type` takes


class SingularCovarianceError(ValueError):
    """A covariance is not positive definite, so its component has no density."""


class Mixture:
    """B mixtures of K normal components in D columns, in float64."""

    name: ClassVar[str]
    form: ClassVar[Form]
    parameter_names: ClassVar[tuple[str, ...]] = "weights", "means", "covariances"

    def __init__(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        self.weights = weights  # (B, K)
        self.means = means  # (B, K, D)
        self.covariances = covariances  # (B, C, D, E)
        self.arrays: tuple[np.ndarray, ...] = weights, means, covariances  # as they are named

    def __init_subclass__(cls) -> None:
        """Make a family known by its name."""
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    # What a family defines.

    @classmethod
    def n_covariance_parameters(cls, k: int, d: int) -> int:
        """Count the free parameters in the covariances of one model."""
        raise NotImplementedError

    @classmethod
    def constrain(cls, covariances: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Return the family's most likely (B, C, D, E) covariances.

        It is given the most likely ones of its form, and the (B, C) weights of the rows behind
        them. Where columns are constant or dependent, those are singular.
        """
        return covariances

    # Sizes and batches.

    @classmethod
    def count_parameters(cls, k: int, d: int) -> int:
        """Count a mixture's free parameters: weights, means and covariances."""
        return k - 1 + k * d + cls.n_covariance_parameters(k, d)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters in each model."""
        return self.count_parameters(*self.means.shape[1:])

    @property
    def n_components(self) -> int:
        """K."""
        return self.weights.shape[1]

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The arrays, by name."""
        return dict(zip(self.parameter_names, self.arrays, strict=True))

    def __len__(self) -> int:
        """Count the models."""
        return len(self.weights)

    @classmethod
    def concatenate(cls, batches: Sequence["Mixture"], axis: int = 0) -> Any:
        """Join batches into one, or along ``axis`` 1, the components of models."""
        parts = [np.concatenate(p, axis) for p in zip(*(b.arrays for b in batches), strict=True)]
        if axis and batches[0].form.shared:
            parts[-1] = batches[0].covariances
        return type(batches[0])(*parts)

    def select(self, models: slice | np.ndarray) -> Self:
        """Return some of the B models."""
        return type(self)(*(array[models] for array in self.arrays))

    def put(self, models: np.ndarray, others: "Mixture") -> None:
        """Overwrite some of the B models."""
        for target, values in zip(self.arrays, others.arrays, strict=True):
            target[models] = values

    def copy(self) -> Self:
        """Return the same models in C-ordered memory of their own."""
        return type(self)(*(array.copy() for array in self.arrays))

    def replace(self, **parameters: np.ndarray) -> Self:
        """Return the models with other values for some named parameters."""
        return type(self)(**self.parameters | parameters)

    def pick(self, components: np.ndarray, models: np.ndarray | None = None) -> Self:
        """Return copies of the components ``[models, components]``, which broadcast to (B, M)."""
        models = np.arange(len(self))[:, None] if models is None else models
        at = models * self.n_components + components
        weights, means, matrices = (array.reshape(-1, *array.shape[2:]) for array in self.arrays)
        matrices = matrices.take(models if self.form.shared else at, axis=0)
        return type(self)(weights.take(at), means.take(at, axis=0), matrices)

    # The E-step's side, and the M-step's.

    def factorised(self, threads: Threads = one_thread) -> tuple[Densities, bool]:
        """Return the densities, and whether all exist. A factor that does not contains NaN."""
        factors, is_definite = self.form.factorise(self.covariances, threads)
        return Densities(self.form, log_weights(self.weights), self.means, factors), is_definite

    def densities(self, threads: Threads = one_thread) -> Densities:
        """Return what a pass needs."""
        densities, is_definite = self.factorised(threads)
        if not is_definite:
            raise SingularCovarianceError(
                "Fitting the mixture model failed because some components have ill-defined "
                "empirical covariance: too few distinct rows, or dependent columns. Use "
                "reg_covar='auto', a larger reg_covar, or fewer components."
            )
        return densities

    @classmethod
    def m_step(
        cls, statistics: Statistics, previous: "Mixture | None", ridge: float, starved: float
    ) -> Self:
        """Return the most likely models, with ``ridge`` added to each variance.

        A component with at most ``starved`` rows keeps the mean and covariance that it has in
        ``previous``. Without one, it takes its placeholder mean and the ridge. `Update` is the
        only caller.
        """
        _, counts, centroids, scatters, _, row_weight, _ = statistics
        if previous is None:
            means, covariances = centroids.copy(), np.zeros(scatters.shape)
            diagonals(covariances)[...] = ridge
        else:
            means, covariances = previous.means.copy(), previous.covariances.copy()
        weights, rule = np.empty(counts.shape), (ridge, row_weight, starved, cls.form.isotropic)
        estimate_kernel()(counts, centroids, scatters, *rule, weights, means, covariances)
        covariances = np.ascontiguousarray(cls.constrain(covariances, statistics.masses), float)
        return cls(weights, means, covariances)

    def as_statistics(self, counts: np.ndarray, row_weight: float) -> Statistics:
        """Return the statistics of (B, K) rows that have exactly each component's moments."""
        scatters = self.form.pool(counts)[..., None, None] * self.covariances
        nothing = np.zeros(len(counts))
        return Statistics(self.form, counts, self.means, scatters, nothing, row_weight, nothing)

    # Splitting and merging.

    @property
    def variances(self) -> np.ndarray:
        """Each component's variance in each column, (B, K, D)."""
        return np.broadcast_to(diagonals(self.covariances), self.means.shape)

    def split(self, parents: np.ndarray, children: "Mixture") -> Self:
        """Replace each model's (B, M) ``parents`` by the pairs in B x M two-component models.

        The second of each pair comes last. A shared covariance stays as it is.
        """
        (n_models, count), k = parents.shape, self.n_components
        result = self.pick(np.c_[np.broadcast_to(np.arange(k), (n_models, k)), parents])
        places = np.stack([parents, np.broadcast_to(k + np.arange(count), parents.shape)], axis=2)
        at = np.arange(n_models).repeat(count)[:, None], places.reshape(-1, 2)
        result.weights[at] *= children.weights
        result.means[at] = children.means
        if not self.form.shared:
            result.covariances[at] = children.covariances
        return result

    def with_newborn(self, means: np.ndarray, scales: np.ndarray | float) -> Densities:
        """Return each lone component beside one at (B, D) ``means``, ``scales`` times as wide.

        The scales are a number, (B, 1) or (B, D). A shared covariance cannot follow them.
        """
        form, _, own, factors = self.densities()
        if not form.shared:
            scales = np.broadcast_to(scales, means.shape)[:, None]
            scales = scales[..., None, :] if form.correlated else form.project(scales[..., None])
            factors = np.concatenate([factors, factors / scales], axis=1)
        both = np.concatenate([own, means[:, None]], axis=1)
        return Densities(form, np.zeros((len(self), 2)), both, factors)

    def merge(self, others: "Mixture") -> Self:
        """Return, for each component and its partner in ``others``, the one with their moments."""
        weights, gaps = self.weights + others.weights, others.means - self.means
        share = (others.weights / weights)[..., None]
        spread = self.form.outer(gaps * np.sqrt(share * (self.weights / weights)[..., None]))
        covariances = self.covariances + share[..., None] * (others.covariances - self.covariances)
        covariances += self.form.project(spread)
        return type(self)(weights, self.means + share * gaps, covariances)

    def log_volumes(self) -> np.ndarray:
        """Return half the log-determinant of each covariance, (B, C); NaN if it is singular."""
        return -np.log(diagonals(self.form.factorise(self.covariances)[0])).sum(axis=-1)

    def correlation_gain(self) -> np.ndarray:
        """Return what the correlations within components are worth, (B,), in nats per row."""
        gains = np.log(self.variances).sum(axis=2) / 2 - self.log_volumes()
        return (self.weights * gains).sum(axis=1)

    # Derived distributions.

    def relax(self, family: Family) -> "Mixture":
        """Return the same distributions in a family whose form contains this one's."""
        if family is type(self):
            return self
        n_models, k, d = self.means.shape
        covariances, own = np.empty((n_models, *family.form.shape(k, d))), self.covariances
        covariances[...] = own if self.form.correlated else family.form.from_variances(own[..., 0])
        return family(self.weights, self.means, covariances)

    def marginal(self, columns: list[int]) -> Self:
        """Return the distribution of some columns, in the order given."""
        covariances = self.form.among(self.covariances, columns)
        return type(self)(self.weights, self.means.take(columns, 2), covariances)

    def conditional(self, known: list[int], values: np.ndarray, rest: list[int]) -> Self:
        """Return each component's distribution of ``rest``, given the ``known`` columns' values.

        The weights are those from before the values were known.
        """
        result, m = self.marginal(rest), len(known)
        if not self.form.correlated:
            return result
        # A Cholesky factor with the known columns first ends in that of the conditional covariance.
        roots = np.linalg.cholesky(self.marginal(known + rest).covariances)
        gaps = (values - self.means[..., known])[..., None]
        shifts = (roots[..., m:, :m] @ np.linalg.solve(roots[..., :m, :m], gaps))[..., 0]
        covariances = roots[..., m:, m:] @ roots[..., m:, m:].swapaxes(2, 3)
        return result.replace(means=result.means + shifts, covariances=covariances)

    def sample(
        self, n: int, rng: np.random.Generator, threads: Threads = one_thread
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``n`` independent rows of the first model, and the component of each."""
        roots = self.form.roots(self.covariances[0])
        return sampling.draw(self.form, self.weights[0], self.means[0], roots, n, rng, threads)
