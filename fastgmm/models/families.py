"""scikit-learn's four covariance families, which are VVV, EEE, VVI and VII to mclust.

Each is all that its form can hold, so none has more to constrain.
"""

from fastgmm.models import forms
from fastgmm.models.mixture import Family, Mixture


class Full(Mixture):
    """One matrix for each component."""

    name, form = "full", forms.DENSE

    @classmethod
    def n_covariance_parameters(cls, k: int, d: int) -> int:
        """Count K triangles."""
        return k * d * (d + 1) // 2


class Tied(Mixture):
    """One matrix for all components."""

    name, form = "tied", forms.POOLED

    @classmethod
    def n_covariance_parameters(cls, k: int, d: int) -> int:
        """Count one triangle."""
        return d * (d + 1) // 2


class Diag(Mixture):
    """One variance for each component and column."""

    name, form = "diag", forms.DIAGONAL

    @classmethod
    def n_covariance_parameters(cls, k: int, d: int) -> int:
        """Count K diagonals."""
        return k * d


class Spherical(Mixture):
    """One variance for each component."""

    name, form = "spherical", forms.ISOTROPIC

    @classmethod
    def n_covariance_parameters(cls, k: int, d: int) -> int:
        """Count K variances."""
        return k


STANDARD = Full.name, Tied.name, Diag.name, Spherical.name


def unconstrained(family: Family) -> Family:
    """Return the family whose components are independent of each other, and can hold these."""
    return Full if family.form.correlated else Diag


def equivalent(family: Family, d: int) -> Family:
    """Return the simplest family that is the same as this one in ``d`` columns."""
    return Diag if d == 1 and family in (Full, Spherical) else family


def surrogate(family: Family) -> Family:
    """Return the family that may stand in for this one on a small sample."""
    return Diag if family.form is forms.DENSE else family
