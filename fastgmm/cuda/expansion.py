"""Diagonal models with their squares multiplied out, which turns a pass into matrix products.

That cancels digits, so it is done in float64 whatever the rows are, and only where enough remain.
"""

import numpy as np

from fastgmm.cuda.layout import GROUP, SIDE, Models
from fastgmm.kernels.host import round_up
from fastgmm.kernels.layout import Packed, Plan

# Of the terms to what is left of them. It leaves about 1e-11 in float64, and 1e-7 in float32.
MOST_CANCELLATION = {np.dtype(np.float64): 1e5, np.dtype(np.float32): 1e9}


def expand(packed: Packed, plan: Plan, dtype: np.dtype) -> Models | None:
    """Return the models as polynomials in ``x - origin``, unless a mean lies too far from it.

    The factors hold each GROUP of components by SIDE features: the linear coefficients, and then
    the quadratic ones, which for an isotropic model are just the gains.
    """
    n_models, k, width = len(packed.shifts), plan.n_components, plan.width
    height = round_up(k, GROUP)
    means, gains = packed.means[:, :k].astype(float), packed.coefficients[:, 0, :k, None]
    terms = np.zeros((2 - plan.isotropic, n_models, height, width))
    with np.errstate(all="ignore"):  # what overflows is too far
        quadratic = gains.astype(float)
        if not plan.isotropic:
            scales = packed.factors.reshape(n_models, -1, width)[:, :k]
            quadratic = np.multiply(quadratic, np.square(scales, dtype=float), out=terms[1, :, :k])
        linear = np.multiply(-2 * quadratic, means, out=terms[0, :, :k])
        distances = np.einsum("bkj,bkj->bk", linear, means)  # squared, from the origin
    if not distances.max() < MOST_CANCELLATION[dtype]:
        return None
    coefficients = np.zeros((n_models, 2, height))
    coefficients[..., :k] = packed.coefficients[..., :k]
    coefficients[:, 1, :k] -= distances / 2
    blocks = terms.reshape(len(terms), n_models, -1, GROUP, width // SIDE, SIDE)
    factors, unused = blocks.transpose(1, 2, 4, 0, 3, 5), np.empty(0)
    return Models(
        packed.origins.astype(float), unused, unused, factors, coefficients, packed.shifts
    )
