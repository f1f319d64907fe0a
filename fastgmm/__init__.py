"""Gaussian mixtures by EM, and maximum-likelihood normal fits, on a Numba core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastgmm import plot as plot
    from fastgmm.data.streams import batches as batches
    from fastgmm.em.progress import Progress as Progress
    from fastgmm.estimators.bayesian_gaussian_mixture import (
        BayesianGaussianMixture as BayesianGaussianMixture,
    )
    from fastgmm.estimators.fit_groups import GroupFitWarning as GroupFitWarning
    from fastgmm.estimators.fit_groups import fit_groups as fit_groups
    from fastgmm.estimators.gaussian_mixture import GaussianMixture as GaussianMixture
    from fastgmm.estimators.gaussian_mixture_ic import GaussianMixtureIC as GaussianMixtureIC
    from fastgmm.estimators.group_fits import GroupFits as GroupFits
    from fastgmm.estimators.loading import load as load
    from fastgmm.estimators.multivariate_normal import MultivariateNormal as MultivariateNormal
    from fastgmm.estimators.reporting import (
        DegenerateComponentWarning as DegenerateComponentWarning,
    )
    from fastgmm.estimators.sufficient_statistics import (
        SufficientStatistics as SufficientStatistics,
    )
    from fastgmm.estimators.warmup import warmup as warmup
    from fastgmm.io.entry import scan as scan

__version__ = "0.5.0"

# Resolved at first use, so that importing the package loads neither Numba nor scikit-learn.
_HOMES = {
    "BayesianGaussianMixture": "estimators.bayesian_gaussian_mixture",
    "DegenerateComponentWarning": "estimators.reporting",
    "GaussianMixture": "estimators.gaussian_mixture",
    "GaussianMixtureIC": "estimators.gaussian_mixture_ic",
    "GroupFitWarning": "estimators.fit_groups",
    "GroupFits": "estimators.group_fits",
    "MultivariateNormal": "estimators.multivariate_normal",
    "Progress": "em.progress",
    "SufficientStatistics": "estimators.sufficient_statistics",
    "batches": "data.streams",
    "fit_groups": "estimators.fit_groups",
    "load": "estimators.loading",
    "scan": "io.entry",
    "warmup": "estimators.warmup",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "plot":  # not in `__all__` or `dir`, since it needs an extra
        return import_module(f"{__name__}.plot")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
