"""Pictures of a fit, on matplotlib."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        "Plots need the plot extra. With the path of fastgmm's source folder, run: "
        'pip install "/path/to/fastgmm[plot]"',
        name="matplotlib",
    )

from fastgmm.plot.components import density, ellipses, pairs
from fastgmm.plot.diagnostics import convergence, criterion

__all__ = ["convergence", "criterion", "density", "ellipses", "pairs"]
