"""Moves that change the number of components, worked out without a pass."""

import numpy as np

from fastgmm.data.row_results import evaluate
from fastgmm.data.table import Table
from fastgmm.model.families import DIAG, Family, diagonals
from fastgmm.model.mixture import Densities, Mixture, factorise

_PARTNERS = 6  # the components with which each may be merged
_PAIR_VALUES = 2**18  # in the covariances of the pairs that are costed at once
_KERNEL_VALUES = 2**14  # distances over fewer are not worth setting up a pass for
_SPLIT_DISTANCE = 0.75  # from the parent's mean, in standard deviations


def _pick(mixture: Mixture, models: np.ndarray, components: np.ndarray) -> Mixture:
    """Return copies of the components ``[models, components]``, which broadcast to (B, K)."""
    at = models * mixture.weights.shape[1] + components
    weights, means, covariances = (array.reshape(-1, *array.shape[2:]) for array in mixture.arrays)
    matrices = covariances.take(models if mixture.family.shared else at, axis=0)
    return Mixture(mixture.family, weights.take(at), means.take(at, axis=0), matrices)


def _log_volumes(mixture: Mixture) -> np.ndarray:
    """Return half the log-determinant of each covariance, (B, C)."""
    return -np.log(diagonals(factorise(mixture.family, mixture.covariances)[0])).sum(axis=-1)


def _times(family: Family, covariances: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (
        covariances[..., 0] * vectors
        if family.diagonal
        else (covariances * vectors[..., None, :]).sum(-1)
    )


def split(
    mixture: Mixture, parents: np.ndarray, variances: np.ndarray, rng: np.random.Generator
) -> Mixture:
    """Return B variants of one model, or of B, in which the (B, M) ``parents`` are cut in two.

    The second halves come last. Each cut has a random direction, which leans towards the parent's
    longest axis in units of ``variances``.
    """
    family, (_, k, d), (n_variants, count) = mixture.family, mixture.means.shape, parents.shape
    components = np.concatenate([np.broadcast_to(np.arange(k), (n_variants, k)), parents], axis=1)
    result = _pick(mixture, np.arange(n_variants)[:, None] % len(mixture.weights), components)
    weights, means, covariances = result.arrays

    cut = covariances if family.shared else covariances[:, k:]
    normals = (
        _times(family, cut, rng.standard_normal((n_variants, count, d)) / np.sqrt(variances))
        / variances
    )
    offsets = _times(family, cut, normals)
    offsets *= _SPLIT_DISTANCE / np.sqrt((offsets * normals).sum(axis=-1, keepdims=True))
    first = np.arange(n_variants)[:, None], parents
    weights[:, k:] /= 2
    weights[first] /= 2
    means[:, k:] += offsets
    means[first] -= offsets
    if not family.shared:
        cut -= family.constrain(family.outer(offsets))
        covariances[first] = cut
    return result


def quarter_largest(
    mixture: Mixture, count: int, n_variants: int, variances: np.ndarray, rng: np.random.Generator
) -> Mixture:
    """Return variants of one model, with its ``count`` largest components cut in four.

    One cut gains little on a component that covers three clusters in a row.
    """
    parents = np.argsort(-np.log(mixture.weights[0]) - _log_volumes(mixture)[0])[:count]
    halves = np.append(parents, mixture.weights.size + np.arange(count))
    halved = split(mixture, np.tile(parents, (n_variants, 1)), variances, rng)
    return split(halved, np.tile(halves, (n_variants, 1)), variances, rng)


def insert(mixture: Mixture, points: np.ndarray, weight: float) -> Mixture:
    """Return one model with a light component, shaped like its heaviest, added at each point."""
    k = mixture.weights.shape[1]
    components = np.append(np.arange(k), np.full(len(points), mixture.weights.argmax()))
    result = _pick(mixture, np.zeros((1, 1), np.intp), components[None])
    result.weights[0, k:], result.means[0, k:] = weight, points
    result.weights[...] /= result.weights.sum()
    return result


def insert_around(mixture: Mixture, rows: Table, weight: float, variances: np.ndarray) -> Mixture:
    """Return one model with a light component added, which is wide enough for all of some rows."""
    centre = mixture.means[0, mixture.weights.argmax()]
    result, family = insert(mixture, centre[None], weight), mixture.family
    reach = np.fmax.reduce(np.abs(rows.read(0, rows.n_rows, rows.dtype) - centre), initial=0)
    widths = variances + np.square(np.minimum(reach, 1e150)) / rows.n_rows
    result.covariances[0, -1] = family.constrain(family.from_variances(widths))
    return result


def _distances(points: np.ndarray, table: Table) -> np.ndarray:
    """Return the squared distances among each of B sets of points, (B, K, D) to (B, K, K)."""
    _, k, d = points.shape
    if k * k * d < _KERNEL_VALUES:
        distances = np.zeros((len(points), k, k))
        for axis in points.transpose(2, 0, 1):
            distances += np.square(axis[:, :, None] - axis[:, None])
        return distances
    found = []
    for own in points:
        rows = table.with_rows(own.astype(table.dtype), None)
        rows.coarse_share, densities = 1.0, Densities.nearest_mean(DIAG, own[None], np.ones(d))
        found.append(evaluate("distances", densities, table.dtype, rows))
    return np.stack(found)


def _partners(mixture: Mixture, variances: np.ndarray, table: Table) -> np.ndarray:
    """Return the (B, K, M) components with which each may be merged.

    They are the nearest, and the lightest, since groups of outliers lie far from each other.
    """
    means, (n_models, k) = mixture.means, mixture.weights.shape
    if k - 1 <= _PARTNERS:
        return np.broadcast_to((np.arange(k)[:, None] + np.arange(1, k)) % k, (n_models, k, k - 1))
    middle = np.sort(means, axis=1)[:, k // 2, None]
    distances = _distances(((means - middle) / np.sqrt(variances)).clip(-1e15, 1e15), table)
    distances[:, np.arange(k), np.arange(k)] = np.inf
    light = mixture.weights.argsort(axis=1)
    lightest = np.where(np.arange(k) == light[:, :1], light[:, 1:2], light[:, :1])
    np.put_along_axis(distances, lightest[..., None], -1.0, axis=2)
    return np.sort(distances.argpartition(_PARTNERS - 1, axis=2)[..., :_PARTNERS])


def _joined(a: Mixture, b: Mixture) -> Mixture:
    """Return, for each pair of components, the one normal with their moments."""
    weights, gaps = a.weights + b.weights, b.means - a.means
    share = (b.weights / weights)[..., None]
    spread = a.family.outer(gaps * np.sqrt(share * (a.weights / weights)[..., None]))
    covariances = a.covariances + share[..., None] * (b.covariances - a.covariances)
    covariances += a.family.constrain(spread)
    return Mixture(a.family, weights, a.means + share * gaps, covariances)


def _merge_costs(mixture: Mixture, partners: np.ndarray) -> np.ndarray:
    """Estimate the likelihood per row that is lost by merging each component with a partner.

    With known labels the loss would be the growth in log-volume. Hiding them gives back their
    mutual information with the rows, which is just under both that growth and their entropy.
    """
    n_models, k, n_partners = partners.shape
    models = np.arange(n_models)[:, None]
    firsts, seconds = np.arange(k).repeat(n_partners)[None], partners.reshape(n_models, -1)
    volumes = np.broadcast_to(_log_volumes(mixture), (n_models, k))
    costs, step = np.empty(seconds.shape), 1 + _PAIR_VALUES // mixture.covariances[:, 0].size
    for start in range(0, k * n_partners, step):
        i, j = firsts[:, start : start + step], seconds[:, start : start + step]
        a, b = _pick(mixture, models, i), _pick(mixture, models, j)
        joined = _joined(a, b)
        p, q = a.weights / joined.weights, b.weights / joined.weights
        growth = _log_volumes(joined) - p * volumes[models, i] - q * volumes[models, j]
        growth = np.where(np.isnan(growth), 1e30, np.maximum(growth, 1e-30))
        entropy = np.maximum(-p * np.log(p) - q * np.log(q), 1e-30)
        information = (growth**-4 + entropy**-4) ** -0.25
        costs[:, start : start + step] = joined.weights * (growth - information)
    return costs.reshape(partners.shape)


def split_gains(mixture: Mixture) -> np.ndarray:
    """Return what each cut gained at best, (K,), in models whose components were all `split`."""
    n_models, size = mixture.weights.shape
    siblings = np.tile(np.roll(np.arange(size), size // 2)[:, None], (n_models, 1, 1))
    return _merge_costs(mixture, siblings)[:, : size // 2, 0].max(axis=0)


def merge(mixture: Mixture, k: int, variances: np.ndarray, table: Table) -> Mixture:
    """Reduce each model to ``k`` components, by merging the pairs that it will miss least."""
    models = np.arange(len(mixture.weights))[:, None]
    while (excess := mixture.weights.shape[1] - k) > 0:
        partners = _partners(mixture, variances, table)
        costs = _merge_costs(mixture, partners).reshape(len(models), -1)
        # Disjoint pairs from among the cheapest; the rest wait, since a merge changes their costs.
        chosen = []
        for model, order in enumerate(costs.argsort(axis=1)[:, : max(2 * excess - 2, 1)]):
            taken: set[int] = set()
            pairs = []
            for pair in zip(
                (order // partners.shape[-1]).tolist(),
                partners[model].reshape(-1)[order].tolist(),
                strict=True,
            ):
                if taken.isdisjoint(pair):
                    taken.update(pair)
                    pairs.append(pair)
            chosen.append(pairs)
        count = min(*map(len, chosen), max(3 * excess // 4, 1))
        keep, drop = np.array([pairs[:count] for pairs in chosen]).transpose(2, 0, 1)

        joined = _joined(_pick(mixture, models, keep), _pick(mixture, models, drop))
        left = np.ones(mixture.weights.shape, bool)
        left[models, keep] = left[models, drop] = False
        rest = _pick(mixture, models, np.nonzero(left)[1].reshape(len(models), -1))
        weights, means, covariances = (
            np.concatenate(p, axis=1) for p in zip(rest.arrays, joined.arrays, strict=True)
        )
        mixture = Mixture(
            mixture.family,
            weights,
            means,
            rest.covariances if mixture.family.shared else covariances,
        )
    return mixture
