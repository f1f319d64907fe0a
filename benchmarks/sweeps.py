"""Tables for `compare`: shapes and inputs that nothing was tuned to, and the arithmetic rate."""

from functools import partial

import numpy as np

from benchmarks.dashboard.measure import best_time, print_header, print_row
from benchmarks.dashboard.shapes import SCALE, Shape, clusters, fixed_start
from benchmarks.peers import run_fastgmm, run_onedal, run_scikit_learn

FAMILIES = "full", "tied", "diag", "spherical"
_OPERATIONS = 1e9  # in one iteration, where the number of rows is free


def _frame(library, X):
    return __import__(library).DataFrame({f"x{j}": column for j, column in enumerate(X.T)})


FORMS = {
    "array": np.asarray,
    "Fortran order": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "integers": lambda X: X.round().astype(np.int32),
    "pandas": partial(_frame, "pandas"),
    "Polars": partial(_frame, "polars"),
}


def _row_cost(d, k, family):
    return k * (40 + 6 * d) + 2 * d * d * {"full": k, "tied": 1}.get(family, 0)


def _sized(d, k, family):
    """Return a shape with as many rows as make an iteration long enough to time."""
    least = 3 * d * k if family == "full" else 3 * d + 20 * k
    return Shape(int(max(_OPERATIONS / _row_cost(d, k, family), least)), d, k, family)


def _random_cases(count):
    rng = np.random.default_rng(2027)
    while count:
        d, k, n = (
            int(np.exp(rng.uniform(*np.log(ends)))) for ends in ((1, 1024), (1, 4096), (100, 5e7))
        )
        family, dtype, form = (
            str(rng.choice(c)) for c in (FAMILIES, ["float64", "float32"], list(FORMS))
        )
        # Every component needs rows enough for a covariance, and scikit-learn N x K arrays.
        is_sound = n >= (3 * d * k if family == "full" else 3 * d + 20 * k)
        if is_sound and n * _row_cost(d, k, family) < 2e10 and n * (k + d) < 5e7:
            count -= 1
            yield Shape(n, d, k, family), "float64" if form == "integers" else dtype, form


def _cases():
    plain = "float64", "array"
    for family in FAMILIES:
        dims = (1, 3, 7, 13, 33, 127, 1024) if family in ("full", "diag") else (1, 33, 1024)
        sizes = (1, 2, 5, 67, 512, 4096) if family in ("full", "diag") else (1, 67, 1024)
        yield f"D, {family}", [(_sized(d, 2 if d > 999 else 6, family), *plain) for d in dims]
        yield f"K, {family}", [(_sized(6, k, family), *plain) for k in sizes]
    for family in "full", "diag":
        rows = 100, 1000, 10_000, 100_000, 50_000_000
        yield f"N, {family}", [(Shape(n, 3, 4, family), *plain) for n in rows]
    for d, k in (3, 2), (24, 10):
        yield f"input, D={d}, K={k}", [(_sized(d, k, "diag"), "float64", form) for form in FORMS]
    yield "30 random", list(_random_cases(30))


def _lead(shape, dtype, form):
    """Return our time per iteration, the fastest peer's, and its name."""
    X, means = clusters(shape, dtype=dtype)
    scale = 10.0 if form == "integers" else 1.0
    is_small = len(X) * _row_cost(*shape[1:]) < 1e8
    start = fixed_start(shape, means * scale, 10 if is_small else 4) | {"reg_covar": 1e-4}
    start["precisions_init"] /= scale**2
    rows, timing = FORMS[form](X * scale), {"repeats": 50 if is_small else 3, "seconds": 0.3}
    times = {}
    try:
        times["oneDAL"] = run_onedal(rows if form != "Polars" else X, start, **timing)[0]
    except (RuntimeError, ValueError):  # it gives up on a component with few rows
        times["oneDAL"] = None
    # Its temporaries make it the slower peer on all but small or very wide tables.
    if times["oneDAL"] is None or is_small or shape.d > 100:
        brief = start if is_small else start | {"max_iter": 1}
        times["scikit-learn"] = run_scikit_learn(rows, brief, **timing)[0]
    theirs, name = min((seconds, name) for name, seconds in times.items() if seconds)
    return run_fastgmm(rows, start, **timing)[0], theirs, name


def sweeps(every_case=False):
    """Give each sweep's median lead over the fastest peer, and its worst case."""
    print_header("Sweeps", "axis", "median lead", "least", "at", "peer")
    for axis, cases in _cases():
        found = []
        for shape, dtype, form in cases[: len(cases) if SCALE >= 1 else 1]:
            ours, theirs, peer = _lead(shape, dtype, form)
            found.append((theirs / ours, f"{shape}, {dtype}, {form}", peer))
            if every_case:
                print_row("", f"{ours * 1e3:.3g} ms", f"{found[-1][0]:.1f}x", *found[-1][1:])
        least, case, peer = min(found)
        print_row(axis, f"{np.median([f[0] for f in found]):.1f}x", f"{least:.1f}x", case, peer)


def arithmetic():
    """Set our rate beside the BLAS's, on clusters so close that no row can be skipped."""
    columns = "fastgmm", "matrix product", "share"
    print_header("GFLOP/s, counting 2·N·K·D·(D+3) an iteration", "shape", *columns)
    for dtype in "float64", "float32":
        square = np.ones((size := 3000 if SCALE >= 1 else 200, size), dtype)
        product = partial(np.matmul, square, square.copy(), out=square.copy())
        peak = 2 * size**3 / best_time(product)[0]
        for shape in (
            Shape(n, d, 8, "full") for n, d in [(200_000, 64), (100_000, 127), (60_000, 256)]
        ):
            X = np.random.default_rng(0).standard_normal(
                (int(shape.n * SCALE) + 20 * shape.d, shape.d)
            )
            start = fixed_start(shape, (X[: shape.k] / shape.d).astype(dtype), 4)
            seconds, _ = run_fastgmm(X.astype(dtype), start)
            rate = 2 * len(X) * shape.k * shape.d * (shape.d + 3) / seconds
            print_row(
                f"{shape}, {dtype}", f"{rate / 1e9:.0f}", f"{peak / 1e9:.0f}", f"{rate / peak:.0%}"
            )
