"""Time device="cuda" beside its peers on one card, and print Markdown tables.

SCIPY_ARRAY_API=1 python -m benchmarks.gpu [iterations] [calls]

It needs the extra 'cuda', PyTorch for CUDA, and torchgmm.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from statistics import geometric_mean

import numpy as np
import torch

from benchmarks.dashboard.measure import best_time, print_header, print_row
from benchmarks.dashboard.shapes import SHAPES, Shape, clusters, fixed_start
from benchmarks.gpu_peers import per_iteration, run_scikit_learn, run_torchgmm
from fastgmm import GaussianMixture

LARGE = [shape._replace(n=20 * shape.n) for shape in SHAPES]
UNTUNED = [
    Shape(50_000_000, 1, 3, "full"),
    Shape(20_000_000, 3, 64, "full"),
    Shape(3_000_000, 23, 40, "full"),
    Shape(100_000, 700, 3, "full"),
    Shape(1_000_000, 100, 50, "tied"),
    Shape(300_000, 768, 100, "diag"),
    Shape(1_000_000, 128, 1024, "spherical"),
    Shape(100_000, 10, 10, "full"),
]


def _on_card(call):
    def finished():
        call()
        torch.cuda.synchronize()

    return best_time(finished, pause=0)[0]


def _ceilings(dtype):
    """Return the card's operations a second in a large product, and its bytes in a large copy."""
    square = torch.randn(8192, 8192, dtype=dtype, device="cuda")
    source = square.repeat(8, 1)
    rate = 2 * 8192**3 / _on_card(partial(torch.matmul, square, square, out=square.clone()))
    return rate, 2 * source.nbytes / _on_card(partial(source.clone().copy_, source))


def _operations(shape):
    """Count an iteration's, as matrix products would take them, with no row skipped."""
    n, d, k, family = shape
    each = {"full": 2 * d * (d + 3), "diag": 8 * d}.get(family, 4 * d)
    return n * (k * each + 2 * d * (d + 1) * (family == "tied"))


def _problems(shapes):
    with ThreadPoolExecutor() as pool:
        return list(zip(shapes, pool.map(clusters, shapes), strict=True))


def _compare(title, problems):
    columns = "scikit-learn", "torchgmm", "fastgmm", "lead", "floor"
    for dtype, tolerance in (torch.float64, 1e-9), (torch.float32, 1e-4):
        (rate, bandwidth), leads = _ceilings(dtype), []
        ceilings = f"{rate / 1e12:.1f} TFLOP/s, {bandwidth / 1e12:.2f} TB/s"
        print_header(f"{title}: ms per EM iteration, {dtype} ({ceilings})", "shape", *columns)
        for shape, (rows, means) in problems:
            X, start = torch.as_tensor(rows).to("cuda", dtype), fixed_start(shape, means, 0)

            def fit(max_iter, X=X, start=start):
                settings = start | {"max_iter": max_iter, "solver": "em", "device": "cuda"}
                return GaussianMixture(**settings).fit(X)

            torch.cuda.empty_cache()
            ours, _ = per_iteration(fit, many=12, repeats=3)
            theirs, likelihood = run_scikit_learn(X, start)
            np.testing.assert_allclose(per_iteration(fit)[1].lower_bound_, likelihood, tolerance)
            peers = theirs, run_torchgmm(X, start)
            leads.append(min(peers) / ours)
            floor = max(_operations(shape) / rate, X.nbytes / bandwidth)
            times = (f"{1e3 * seconds:.2f}" for seconds in (*peers, ours))
            print_row(shape, *times, f"{leads[-1]:.1f}x", f"{1e3 * floor:.2f}")
        print_row("geometric mean", "", "", "", f"{geometric_mean(leads):.1f}x", "")


def iterations():
    """Time the nine shapes with twenty times the rows."""
    _compare("The nine shapes", _problems(LARGE))


def untuned():
    """Time shapes that nothing was tuned to."""
    _compare("Other shapes", _problems(UNTUNED))


def calls():
    """Time whole calls on the CPU, on the card from host memory, and on rows that are there."""
    columns = "cpu", "cuda, NumPy rows", "cuda, PyTorch rows"
    print_header("Milliseconds per call, float32", "shape", "call", *columns)
    shapes = [Shape(10_000, 4, 3, "full"), LARGE[2], LARGE[6]]
    for shape, (rows, _) in _problems(shapes):
        rows, times = rows.astype(np.float32), {}
        for device, X in ("cpu", rows), ("cuda", rows), ("cuda", torch.as_tensor(rows).cuda()):
            settings = {"covariance_type": shape.family, "random_state": 0, "device": device}
            model = GaussianMixture(shape.k, **settings)
            for name in "fit", "predict", "score":
                seconds, _ = best_time(partial(getattr(model, name), X), 3, 4, pause=0)
                times.setdefault(name, []).append(f"{1e3 * seconds:,.1f}")
        for name, found in times.items():
            print_row(shape, name, *found)


if __name__ == "__main__":
    packages = (f"{name} {version(name)}" for name in ("torch", "scikit-learn", "torchgmm"))
    print(torch.cuda.get_device_name(), *packages, sep=", ")
    for name in sys.argv[1:] or ["iterations"]:
        {table.__name__: table for table in (iterations, untuned, calls)}[name]()
