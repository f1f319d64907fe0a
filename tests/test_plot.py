import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture, GaussianMixtureIC, MultivariateNormal, plot
from tests.helpers import every_family, problem, punctured, two_groups


@pytest.fixture(autouse=True)
def no_global_traces():
    plt.switch_backend("agg")
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(2, random_state=0).fit(two_groups())


def bars(ax):
    heights, edges, _ = ax.patches[0].get_data()
    return heights * np.diff(edges), edges


@every_family
def test_curves_and_ellipses_are_the_models(family):
    X, parameters = problem(200, 3, 2, family)
    model, (left, right) = GaussianMixture.from_parameters(*parameters), Figure().subplots(1, 2)
    assert plot.density(model, X, 2, ax=left) is left
    x, total = left.lines[0].get_data()
    assert_allclose(total, np.exp(model.marginal(2).score_samples(x[:, None])))
    assert bars(left)[0].sum() == pytest.approx(1)
    assert plot.ellipses(model, X, (2, 0), ax=right) is right
    for k, line in enumerate(right.lines):
        distances = model.marginal([2, 0]).mahalanobis(line.get_xydata())[:, k]
        assert_allclose(distances, -2 * np.log(0.05))
    assert_array_equal(right.collections[0].get_offsets(), X[:, [2, 0]])
    assert not plt.get_fignums()


def test_many_rows_with_gaps_and_outliers_are_an_image_of_the_bulk(model):
    X = punctured(model.sample(1_000_000)[0], 0.1)
    X[::100] = -9999
    ax = plot.ellipses(model, X)
    assert_allclose([ax.get_xlim(), ax.get_ylim()], [[-5, 13]] * 2, atol=1.5)
    assert ax.get_title("right") == "1% of rows out of view"
    assert ax.collections[0].get_array().sum() == pytest.approx(500_000 * 0.99 * 0.81, rel=0.01)


def test_rounded_values_make_no_stripes(model):
    shares, _ = bars(plot.density(model, np.repeat(np.arange(200) / 20, 200).reshape(-1, 2)))
    assert_allclose(shares[shares > 0][1:-1], shares.max())


def test_weights_count_and_columns_go_by_name(tmp_path):
    frame = pd.DataFrame(two_groups(), columns=["a", "b"])
    model = GaussianMixture(2, random_state=0).fit(frame)
    frame = frame.assign(b=frame.b + 1, w=np.repeat([3.0, 1.0], 200), town="Ulm").iloc[:, ::-1]
    frame.to_parquet(tmp_path / "rows.parquet")
    for X in (frame, fastgmm.scan(tmp_path), fastgmm.batches(lambda: [frame[:99], frame[99:]])):
        shares, edges = bars(plot.density(model, X, "b", sample_weight="w"))
        assert_allclose(shares, np.histogram(frame.b, edges, weights=frame.w / 800)[0])


def test_pairs_shows_the_telling_columns_of_many():
    means = np.zeros((2, 40))
    means[1, [3, 9, 17, 20, 33]] = 5
    model = GaussianMixture.from_parameters([0.5, 0.5], means, [1, 1], "spherical")
    assert [ax.get_xlabel() for ax in plot.pairs(model).axes[-5:]] == [
        "x3",
        "x9",
        "x17",
        "x20",
        "x33",
    ]
    assert len(plot.pairs(model.marginal(3)).axes) == 1
    figure = Figure()
    assert plot.pairs(model, columns=[0, 1], ax=figure.subplots(2, 2)) is figure


def test_odd_names_and_constant_or_empty_columns_can_be_drawn():
    frame = pd.DataFrame(two_groups(), columns=[r"$\oops$", "a\x1b"]).assign(same=3.0)
    figure = plot.pairs(MultivariateNormal().fit(frame), frame.assign(**{"a\x1b": np.nan}))
    figure.savefig(io.BytesIO())
    assert [ax.get_xlabel() for ax in figure.axes[-3:]] == [r"$\oops$", r"'a\x1b'", "same"]


def test_criterion_and_convergence():
    X = two_groups()
    model = GaussianMixtureIC([1, 2, 3], covariance_type=["full", "tied"], random_state=0).fit(X)
    results, lines = model.results_, plot.criterion(model).lines
    assert [line.get_label() for line in lines] == ["full", "tied"]
    for line in lines:
        own = results["covariance_type"] == line.get_label()
        expected = sorted(zip(results["n_components"][own], results["bic"][own], strict=True))
        assert_allclose(line.get_xydata() + np.array([0, model.bic(X)]), expected)
    slow = GaussianMixture(2, solver="em", init_params="random_from_data", random_state=0).fit(X)
    gains = plot.convergence(slow).lines[0].get_ydata()
    assert_allclose(gains + slow.lower_bounds_[0], slow.lower_bounds_)


def test_what_cannot_be_drawn_is_refused_before_a_figure_opens(model):
    with pytest.raises(ValueError, match="no criterion"):
        plot.criterion(model)
    with pytest.raises(ValueError, match="no iterations"):
        plot.convergence(model.marginal(0))
    with pytest.raises(ValueError, match="two columns"):
        plot.ellipses(model, columns=[0])
    assert not plt.get_fignums()


def test_empty_bayesian_components_are_not_drawn():
    model = fastgmm.BayesianGaussianMixture(6, random_state=0).fit(two_groups())
    for ax in plot.ellipses(model), plot.density(model, ax=plt.subplots()[1]):
        assert sum(line.get_label().startswith("component") for line in ax.lines) == 2
