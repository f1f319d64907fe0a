"""Where a picture goes."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes


def given_or_new(ax: Axes | None) -> Axes:
    """Return the caller's axes, or those of a new figure."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax
