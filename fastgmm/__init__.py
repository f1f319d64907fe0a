"""Gaussian mixtures by EM, and maximum-likelihood normal fits, on a Numba core."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastgmm.estimators.gaussian_mixture import GaussianMixture
    from fastgmm.estimators.gaussian_mixture_ic import GaussianMixtureIC
    from fastgmm.estimators.multivariate_normal import MultivariateNormal
    from fastgmm.estimators.reporting import DegenerateComponentWarning
    from fastgmm.estimators.warmup import warmup
    from fastgmm.fitting.progress import Progress

__version__ = "0.1.0"
__all__ = [
    "DegenerateComponentWarning",
    "GaussianMixture",
    "GaussianMixtureIC",
    "MultivariateNormal",
    "Progress",
    "warmup",
]

# Resolved at first use, so that importing the package loads neither Numba nor scikit-learn.
_HOMES = {
    "DegenerateComponentWarning": "estimators.reporting",
    "GaussianMixture": "estimators.gaussian_mixture",
    "GaussianMixtureIC": "estimators.gaussian_mixture_ic",
    "MultivariateNormal": "estimators.multivariate_normal",
    "Progress": "fitting.progress",
    "warmup": "estimators.warmup",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
