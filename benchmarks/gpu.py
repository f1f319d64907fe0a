"""Time device="cuda" beside its peers on one device, and print Markdown tables.

SCIPY_ARRAY_API=1 python -m benchmarks.gpu iterations untuned calls

It needs the extra 'cuda', PyTorch for CUDA, and torchgmm.
"""

import argparse
import warnings
from functools import partial
from importlib.metadata import version
from statistics import geometric_mean

import numpy as np
import torch

from benchmarks.dashboard.measure import best_time, print_header, print_row
from benchmarks.dashboard.shapes import SHAPES, Shape, clusters, fixed_start
from benchmarks.gpu_peers import per_iteration, run_scikit_learn, run_torchgmm
from fastgmm import GaussianMixture

REPEATS = 20  # of the rows of the CPU's shapes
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
WHOLE_CALLS = [
    Shape(10_000, 4, 3, "full"),
    Shape(10_000_000, 16, 16, "full"),
    Shape(4_000_000, 39, 128, "diag"),
]


def _seconds_on_device(call):
    def finished():
        call()
        torch.cuda.synchronize()

    return best_time(finished, pause=0)[0]


def _ceilings(dtype):
    """Return the device's operations a second in a large product, and its bytes in a large copy."""
    square = torch.randn(8192, 8192, dtype=dtype, device="cuda")
    source = square.repeat(8, 1)
    rate = (
        2 * 8192**3 / _seconds_on_device(partial(torch.matmul, square, square, out=square.clone()))
    )
    return rate, 2 * source.nbytes / _seconds_on_device(partial(source.clone().copy_, source))


def _operations(shape):
    """Count an iteration's, as matrix products would take them, with no row skipped."""
    n, d, k, family = shape
    each = {"full": 2 * d * (d + 3), "diag": 8 * d}.get(family, 4 * d)
    return n * (k * each + 2 * d * (d + 1) * (family == "tied"))


def _fit(X, start, max_iter):
    return GaussianMixture(solver="em", device="cuda", **start | {"max_iter": max_iter}).fit(X)


def _compare(title, shapes, repeats):
    columns = "scikit-learn", "torchgmm", "fastgmm", "lead", "floor"
    problems = [(shape, *clusters(shape)) for shape in shapes]
    for dtype, tolerance in (torch.float64, 1e-9), (torch.float32, 1e-4):
        (rate, bandwidth), leads = _ceilings(dtype), []
        ceilings = f"{rate / 1e12:.1f} TFLOP/s, {bandwidth / 1e12:.2f} TB/s"
        print_header(f"{title}: ms per EM iteration, {dtype} ({ceilings})", "shape", *columns)
        for shape, rows, means in problems:
            X = torch.as_tensor(rows).to("cuda", dtype).repeat(repeats, 1)
            shape, start = shape._replace(n=len(X)), fixed_start(shape, means, 0)
            torch.cuda.empty_cache()
            ours, _ = per_iteration(partial(_fit, X, start), many=8)
            theirs, peer = run_scikit_learn(X, start)
            likelihoods = _fit(X, start, peer.n_iter_).lower_bound_, float(peer.lower_bound_)
            np.testing.assert_allclose(*likelihoods, tolerance, err_msg=str(shape))
            peers = theirs, run_torchgmm(X, start)[0]
            leads.append(min(peers) / ours)
            floor = max(_operations(shape) / rate, X.nbytes / bandwidth)
            times = (f"{1e3 * seconds:.2f}" for seconds in (*peers, ours))
            print_row(shape, *times, f"{leads[-1]:.1f}x", f"{1e3 * floor:.2f}")
        print_row("geometric mean", "", "", "", f"{geometric_mean(leads):.1f}x", "")


def iterations():
    """Time the nine shapes, with their rows repeated."""
    _compare("The nine shapes", SHAPES, REPEATS)


def untuned():
    """Time shapes that nothing was tuned to."""
    _compare("Other shapes", UNTUNED, 1)


def calls():
    """Time whole calls on the CPU, on the device from host memory, and on rows that are there."""
    columns = "cpu", "cuda, NumPy rows", "cuda, PyTorch rows"
    print_header("Milliseconds per call, float32", "shape", "call", *columns)
    for shape in WHOLE_CALLS:
        rows, times = clusters(shape, dtype="float32")[0], {}
        for device, X in ("cpu", rows), ("cuda", rows), ("cuda", torch.as_tensor(rows).cuda()):
            settings = {"covariance_type": shape.family, "random_state": 0, "device": device}
            model = GaussianMixture(shape.k, **settings)
            for name in "fit", "predict", "score":
                seconds, _ = best_time(partial(getattr(model, name), X), 3, 4, pause=0)
                times.setdefault(name, []).append(f"{1e3 * seconds:,.1f}")
        for name, found in times.items():
            print_row(shape, name, *found)


def main():
    tables = {table.__name__: table for table in (iterations, untuned, calls)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    chosen = parser.parse_args().tables
    packages = (f"{name} {version(name)}" for name in ("torch", "scikit-learn", "torchgmm"))
    print(torch.cuda.get_device_name(), *packages, sep=", ")
    warnings.simplefilter("ignore")  # fits of a fixed length do not converge
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
