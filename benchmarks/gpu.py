"""Time an EM iteration with device="cuda" beside its peers on one card, and print Markdown tables.

SCIPY_ARRAY_API=1 python -m benchmarks.gpu

It needs the extra 'cuda', PyTorch for CUDA, and torchgmm.
"""

from statistics import geometric_mean

import torch

from benchmarks.dashboard.measure import milliseconds, print_header, print_row
from benchmarks.dashboard.shapes import SHAPES, clusters, fixed_start
from benchmarks.gpu_peers import per_iteration, run_scikit_learn, run_torchgmm
from fastgmm import GaussianMixture

REPEATS = 20
RATE, BANDWIDTH = 67e12, 4.3e12  # an H200's operations, in either precision, and bytes a second


def _floor(X, shape):
    """Count the operations as matrix products would take them, with no row skipped."""
    _, d, k, family = shape
    each = {"full": 2 * d * (d + 3), "diag": 8 * d}.get(family, 4 * d)
    operations = len(X) * (k * each + 2 * d * (d + 1) * (family == "tied"))
    return max(operations / RATE, X.nbytes / BANDWIDTH)


def _run_fastgmm(X, start):
    def fit(max_iter):
        return GaussianMixture(solver="em", device="cuda", **start | {"max_iter": max_iter}).fit(X)

    return per_iteration(fit, many=8)


def main():
    columns = "scikit-learn", "torchgmm", "fastgmm", "lead", "floor"
    for dtype in torch.float64, torch.float32:
        print_header(f"Milliseconds on {torch.cuda.get_device_name()}, {dtype}", "shape", *columns)
        leads = []
        for shape in SHAPES:
            rows, means = clusters(shape)
            X = torch.as_tensor(rows).to("cuda", dtype).repeat(REPEATS, 1)
            start = fixed_start(shape, means, 0)
            torch.cuda.empty_cache()
            ours = _run_fastgmm(X, start)
            peers = run_scikit_learn(X, start), run_torchgmm(X, start)
            leads.append(min(peers) / ours)
            cells = *map(milliseconds, (*peers, ours)), f"{leads[-1]:.1f}x"
            print_row(shape._replace(n=len(X)), *cells, f"{1e3 * _floor(X, shape):.2f}")
        print_row("geometric mean", "", "", "", f"{geometric_mean(leads):.1f}x", "")


if __name__ == "__main__":
    main()
