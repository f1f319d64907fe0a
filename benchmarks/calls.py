"""Tables for `compare`: the other public calls, and the command, each on small and large input."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

import fastgmm
from benchmarks.dashboard.measure import best_time, print_header, print_row, timed
from benchmarks.dashboard.shapes import MEDIUM, SEPARATIONS, Shape, clusters
from benchmarks.real_tables import punctured
from benchmarks.scaling import as_arrow, write_parquet
from fastgmm import GaussianMixture, GaussianMixtureIC, MultivariateNormal


def _leads(name, peer_name, inputs, make_calls):
    """Print our time and lead on each input. ``make_calls`` gives the peer's call, then ours."""
    cells = []
    for rows in inputs:
        theirs, ours = (best_time(call, 200, 0.5)[0] for call in make_calls(rows))
        cells += [
            f"{ours * 1e3:,.3g}" if ours < 1 else f"{ours * 1e3:,.0f}",
            f"{theirs / ours:.1f}x",
        ]
    print_row(name, peer_name, *cells)


def _choose_with_scikit_learn(X):
    models = (ScikitLearnMixture(k, random_state=0).fit(X) for k in range(1, 7))
    return min(models, key=lambda model: model.bic(X))


def _distances_with_numpy(model, X):
    pairs = zip(model.means_, model.precisions_cholesky_, strict=True)
    whitened = ((X - mean) @ root for mean, root in pairs)
    return np.column_stack([np.einsum("ij,ij->i", rows, rows) for rows in whitened])


def calls():
    """Time each call on 200 and on 500,000 rows of 16 columns, with K=16."""
    import pandas as pd
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    columns = "200 rows, ms", "lead", "500k rows, ms", "lead"
    print_header("Other calls; D=16, K=16, full", "call", "peer", *columns)
    X, means = clusters(MEDIUM)
    ours, normal = GaussianMixture(MEDIUM.k, means_init=means).fit(X), MultivariateNormal().fit(X)
    peer, row = ours.to_sklearn(), partial(_leads, inputs=(X[:200], X))

    def both(name, argument):
        return [partial(getattr(model, name), argument) for model in (peer, ours)]

    def pairs(peer_call, own_call, prepare=lambda rows: rows):
        return lambda rows: [partial(call, prepare(rows)) for call in (peer_call, own_call)]

    for name in "predict", "predict_proba", "score_samples", "bic":
        row(f"`{name}`", "scikit-learn", make_calls=partial(both, name))
    row("`sample`", "scikit-learn", make_calls=lambda rows: both("sample", len(rows)))
    stepping = ours.to_sklearn().set_params(warm_start=True, max_iter=1)
    for name, own in ("adapt", ours.adapt), ("statistics", ours.statistics):
        row(f"`{name}`", "one warm iteration of it", make_calls=pairs(stepping.fit, own))
    online = GaussianMixture(MEDIUM.k, means_init=means).fit(X)
    row("`partial_fit`", "the same", make_calls=pairs(stepping.fit, online.partial_fit))
    for name in "annotate", "icl", "mean_gradient":
        each = pairs(peer.predict_proba, getattr(ours, name))
        row(f"`{name}`", "its `predict_proba`", make_calls=each)
    distances = pairs(partial(_distances_with_numpy, peer), ours.mahalanobis)
    row("`mahalanobis`", "NumPy", make_calls=distances)
    imputer = timed(partial(IterativeImputer().fit, punctured(X[:5000], 0.05)))[1]
    holed = pairs(imputer.transform, ours.impute, partial(punctured, share=0.05))
    row("`impute`, 5% missing", "`IterativeImputer`", make_calls=holed)
    choosing = GaussianMixtureIC(range(1, 7), covariance_type="full", random_state=0)
    few = pairs(_choose_with_scikit_learn, choosing.fit, lambda rows: rows[:, :3].copy())
    row("choosing K from 1 to 6, D=3", "a loop over scikit-learn", make_calls=few)
    for dtype in "float64", "float32":
        fits = pairs(
            partial(np.cov, rowvar=False),
            MultivariateNormal().fit,
            partial(np.asarray, dtype=dtype),
        )
        row(f"`MultivariateNormal.fit`, {dtype}", "`np.cov`", make_calls=fits)
    density = multivariate_normal(normal.mean_, normal.covariance_)
    row("its `score_samples`", "SciPy", make_calls=pairs(density.logpdf, normal.score_samples))

    with tempfile.TemporaryDirectory() as folder:

        def written(rows):
            pyarrow.csv.write_csv(as_arrow(rows), path := Path(folder, "rows.csv"))
            return path

        reading = pairs(
            pd.read_csv, lambda path: MultivariateNormal().fit(fastgmm.scan(path)), written
        )
        row("its `fit` to a CSV file", "`pandas.read_csv` alone", make_calls=reading)

        print_header("Small calls", "call", "peer", "ms", "lead")
        once, theirs, mine = partial(_leads, inputs=[None]), Path(folder, "a"), Path(folder, "b")
        saves = partial(joblib.dump, peer, theirs), partial(ours.save, mine)
        once("`save`, which also syncs the disk", "`joblib.dump`", make_calls=lambda _: saves)
        loads = partial(joblib.load, theirs), partial(fastgmm.load, mine)
        once("`load`", "`joblib.load`", make_calls=lambda _: loads)
    once("`predict`, one row", "scikit-learn", make_calls=lambda _: both("predict", X[:1]))
    wide = clusters(Shape(5000, 768, 8, "diag"))[0]
    frame = pd.DataFrame(wide, columns=[f"x{j}" for j in range(wide.shape[1])])
    named = GaussianMixture(8, covariance_type="diag", random_state=0).fit(frame)
    predictions = pairs(named.to_sklearn().predict, named.predict)
    for size, rows in ("one row", frame[:1]), ("5,000 rows", frame):
        _leads(
            f"`predict`, {size} of 768 pandas columns, diag", "scikit-learn", [rows], predictions
        )
    for separation in SEPARATIONS:
        rows, small = (
            clusters(Shape(200, 2, 3, "full"), separation)[0],
            ScikitLearnMixture(3, random_state=0),
        )
        for label, params in [
            ("its settings", small.get_params() | {"solver": "em"}),
            ("our defaults", {"n_components": 3, "random_state": 0}),
        ]:
            fits = pairs(small.fit, GaussianMixture(**params).fit)
            _leads(f"`fit`, 200 x 2, K=3, {separation}, {label}", "scikit-learn", [rows], fits)
    script = (
        "from {} import GaussianMixture as G; import numpy; G(3).fit(numpy.random.rand(200, 2))"
    )
    commands = [
        [sys.executable, "-W", "ignore", "-c", script.format(m)]
        for m in ("sklearn.mixture", "fastgmm")
    ]
    runs = [partial(subprocess.run, command, check=True) for command in commands]
    once("a new process: import and a small fit", "scikit-learn", make_calls=lambda _: runs)


def command():
    """Time the command in this process, so without start-up, beside the same calls from Python."""
    from click.testing import CliRunner

    from fastgmm.cli.main import main

    def run(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output

    print_header(
        "20M x 8 float32 rows of Parquet, K=16, seconds", "job", "Python", "command", "ratio"
    )
    with tempfile.TemporaryDirectory() as folder:
        paths = write_parquet(folder, Shape(10_000_000, 8, 16, "full"), 2)
        model, out = Path(folder, "model.fastgmm"), Path(folder, "_out.parquet")

        def fit():
            GaussianMixture(16, random_state=0).fit(fastgmm.scan(paths)).save(model)

        def predict(**options):
            scores = fastgmm.load(model).annotate(fastgmm.scan(paths))
            with pq.ParquetWriter(out, scores.schema, **options) as writer:
                for batch in scores:
                    writer.write_batch(batch)

        plain = {"use_dictionary": ["label"], "compression": "none", "write_statistics": False}
        fitting = partial(run, "fit", *paths, "-k", 16, "--seed", 0, "-o", model)
        predicting = partial(run, "predict", model, *paths, "-o", out)
        for name, *pair in [
            ("`fit`", fit, fitting),
            ("`predict`; Python with pyarrow's default writer", predict, predicting),
            ("`predict`; Python with its quickest settings", partial(predict, **plain), predicting),
        ]:
            python, own = (best_time(call, 3, 10)[0] for call in pair)
            print_row(name, f"{python:.2f}", f"{own:.2f}", f"{own / python:.2f}")
