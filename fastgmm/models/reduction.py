"""Reducing a mixture to fewer components, by merging the pairs that it will miss least.

The cost of a merge starts from Runnalls' (2007) bound on the Kullback-Leibler divergence.
"""

from collections.abc import Callable

import numpy as np

from fastgmm.models.mixture import Mixture

_PARTNERS = 6  # the components with which each may be merged
_PAIR_VALUES = 2**18  # in the covariances of the pairs that are costed at once


def _partners(mixture: Mixture, scale: np.ndarray) -> np.ndarray:
    """Return the (B, K, M) components with which each may be merged.

    They are the nearest, and the lightest, since groups of outliers lie far from each other.
    """
    means, (n_models, k) = mixture.means, mixture.weights.shape
    if k - 1 <= _PARTNERS:
        return np.broadcast_to((np.arange(k)[:, None] + np.arange(1, k)) % k, (n_models, k, k - 1))
    middle = np.sort(means, axis=1)[:, k // 2, None]
    points = ((means - middle) / scale[..., None, :]).clip(-1e15, 1e15)
    distances = np.square(points).sum(axis=2)[:, None] - 2 * (points @ points.swapaxes(1, 2))
    distances[:, np.arange(k), np.arange(k)] = np.inf
    light = mixture.weights.argsort(axis=1)
    lightest = np.where(np.arange(k) == light[:, :1], light[:, 1:2], light[:, :1])
    np.put_along_axis(distances, lightest[..., None], -np.inf, axis=2)
    return np.sort(distances.argpartition(_PARTNERS - 1, axis=2)[..., :_PARTNERS])


def merge_costs(mixture: Mixture, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (B, K, M) partners, and the likelihood per row that is lost by merging with each.

    With known labels the loss would be the growth in log-volume. Hiding them gives back their
    mutual information with the rows, which is just under both that growth and their entropy.
    Partners are near in units of ``scale``, which is (D,) or (B, D).
    """
    partners = _partners(mixture, scale)
    n_models, k, n_partners = partners.shape
    models = np.arange(n_models)[:, None]
    firsts, seconds = np.arange(k).repeat(n_partners)[None], partners.reshape(n_models, -1)
    volumes = np.broadcast_to(mixture.log_volumes(), (n_models, k))
    costs, step = np.empty(seconds.shape), 1 + _PAIR_VALUES // mixture.covariances[:, 0].size
    for start in range(0, k * n_partners, step):
        i, j = firsts[:, start : start + step], seconds[:, start : start + step]
        a, b = mixture.pick(i), mixture.pick(j)
        merged = a.merge(b)
        p, q = a.weights / merged.weights, b.weights / merged.weights
        growth = merged.log_volumes() - p * volumes[models, i] - q * volumes[models, j]
        growth = np.where(np.isnan(growth), 1e30, np.maximum(growth, 1e-30))
        entropy = np.maximum(-p * np.log(p) - q * np.log(q), 1e-30)
        information = (growth**-4 + entropy**-4) ** -0.25
        costs[:, start : start + step] = merged.weights * (growth - information)
    return partners, costs.reshape(partners.shape)


def cheapest_pairs(partners: np.ndarray, costs: np.ndarray, most: int) -> np.ndarray:
    """Return (2, B, at most ``most``) disjoint pairs, from among each model's cheapest."""
    n_models, _, n_partners = partners.shape
    order = costs.reshape(n_models, -1).argsort(axis=1)[:, : max(2 * most, 1)]
    seconds = np.take_along_axis(partners.reshape(n_models, -1), order, axis=1)
    chosen = []
    for candidates in np.stack([order // n_partners, seconds], axis=2).tolist():
        taken: set[int] = set()
        pairs = []
        for pair in candidates:
            if taken.isdisjoint(pair):
                taken.update(pair)
                pairs.append(pair)
        chosen.append(pairs)
    count = min(*map(len, chosen), most)
    return np.array([pairs[:count] for pairs in chosen]).transpose(2, 0, 1)


def unpaired(pairs: np.ndarray, k: int) -> np.ndarray:
    """Return the components of each model that are in none of its (2, B, M) pairs."""
    left = np.ones((pairs.shape[1], k), bool)
    left[np.arange(len(left))[:, None], pairs] = False
    return np.nonzero(left)[1].reshape(len(left), -1)


def reduce(
    mixture: Mixture,
    k: int,
    scale: np.ndarray,
    jitter: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Mixture:
    """Merge each model's components until ``k`` are left."""
    while (excess := mixture.n_components - k) > 0:
        # Some merges wait, since the others change their costs.
        partners, costs = merge_costs(mixture, scale)
        pairs = cheapest_pairs(partners, jitter(costs), max(3 * excess // 4, 1))
        merged = mixture.pick(pairs[0]).merge(mixture.pick(pairs[1]))
        rest = mixture.pick(unpaired(pairs, mixture.n_components))
        mixture = Mixture.concatenate([rest, merged], axis=1)
    return mixture
