"""`load`, which knows every class that a model file can hold."""

import os
from typing import Any

from fastgmm.estimators import model_files
from fastgmm.estimators.bayesian_gaussian_mixture import BayesianGaussianMixture
from fastgmm.estimators.gaussian_mixture import GaussianMixture
from fastgmm.estimators.gaussian_mixture_ic import GaussianMixtureIC
from fastgmm.estimators.multivariate_normal import MultivariateNormal

_CLASSES = BayesianGaussianMixture, GaussianMixture, GaussianMixtureIC, MultivariateNormal


def load(path: str | os.PathLike[str]) -> Any:
    """Return the estimator that ``save`` wrote. No code in the file is ever run."""
    return model_files.read(path, {kind.__name__: kind for kind in _CLASSES})
