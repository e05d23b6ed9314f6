"""Plots show the model's values, with the column names and units of the training data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from sgct import CombinationRegressor, SparseGridClassifier, SparseGridRegressor

pd = pytest.importorskip("pandas")
plt = pytest.importorskip("matplotlib.pyplot")
dates = pytest.importorskip("matplotlib.dates")
plot = pytest.importorskip("sgct.plot")

PRICE_COLUMN = r"$\price_$"  # raises an error if it is parsed as mathtext
SHIFT_BY_KIND = {"$_low$": -1.0, "middle": 0.0, "top": 2.0}
THESIS_PARAMETERS = dict(regularization=1e-4, boundary="zero", fit_intercept=False, scaling=(0, 1))


@pytest.fixture(autouse=True)
def use_agg_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def table():
    """Price has a main effect and interacts with kind. A missing wait adds 1 to the target."""
    rng = np.random.default_rng(0)
    price, days, hours = rng.uniform([100, 0, 0], [200, 1000, 48], (600, 3)).T
    kind, is_missing = rng.choice(list(SHIFT_BY_KIND), 600), rng.random(600) < 0.2
    X = pd.DataFrame(
        {
            PRICE_COLUMN: price,
            "kind": kind,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(np.where(is_missing, np.nan, hours), "h"),
        }
    )
    shift = X["kind"].map(SHIFT_BY_KIND).to_numpy()
    signal = price / 10 + shift * price / 75 + days / 1000 + is_missing
    return X, signal + rng.normal(0, 0.1, 600)


@pytest.fixture(scope="module")
def model(table):
    return SparseGridRegressor().fit(*table)


@pytest.fixture(scope="module")
def rectangle_data():
    """Rows that span [10, 18] x [-4, 4] exactly."""
    X = np.vstack([[10, -4], [18, 4], np.random.default_rng(0).uniform([10, -4], [18, 4], (99, 2))])
    return X, np.sin(X[:, 0]) * X[:, 1]


def get_texts(labels):
    return [label.get_text() for label in labels]


def get_scatter_points(ax, collection_index=-1):
    return np.asarray(ax.collections[collection_index].get_offsets())


def get_heatmap_values(ax):
    return np.asarray(ax.collections[0].get_array())


@pytest.mark.parametrize(
    "regular_model",
    [
        CombinationRegressor(2, **THESIS_PARAMETERS),
        SparseGridRegressor(2, refinement=None, **THESIS_PARAMETERS),
    ],
)
def test_grid_uses_input_units(regular_model, rectangle_data):
    ax = plot.grid(regular_model.fit(*rectangle_data), rectangle_data[0])
    assert_allclose(
        get_scatter_points(ax), [[12, 0], [14, -2], [14, 0], [14, 2], [16, 0]], atol=1e-12
    )
    assert_allclose(get_scatter_points(ax, 0), rectangle_data[0])


def test_grid_inverts_feature_transform(rng):
    X = rng.lognormal(0, 1.5, (500, 1))
    fitted = CombinationRegressor(3, opticom=None).fit(X, np.log(X[:, 0]))
    (transform,) = fitted.state_.predictor.unlimited_latent.components.transforms
    coordinates = get_scatter_points(plot.grid(fitted))[:, 0]
    assert_allclose(np.interp(coordinates, transform.x, transform.u), np.arange(1, 8) / 8)
    assert coordinates[3] < X.max() / 4


def test_grid_points_lie_within_data_range(estimator, table):
    X, y = table
    ax = plot.grid(estimator().fit(X, y), X, [PRICE_COLUMN, "kind"])
    ax.figure.canvas.draw()
    price, kind = get_scatter_points(ax).T
    assert 90 <= price.min() < price.max() <= 210  # a transform may pad the range
    assert 0 <= kind.min() < kind.max() <= 2


def test_scheme_sums_coefficients_over_unplotted_columns(data):
    ax = plot.scheme(CombinationRegressor(2, opticom=None, **THESIS_PARAMETERS).fit(*data))
    actual = {tuple(map(int, text.get_position())): text.get_text() for text in ax.texts}
    assert actual == {(2, 1): "+1", (1, 2): "+1", (1, 1): "\N{MINUS SIGN}1"}
    assert sorted(len(points.get_offsets()) for points in ax.collections) == [1, 3, 3]


def test_weighted_components_sum_to_combined_panel(rectangle_data):
    fitted = CombinationRegressor(3, opticom="least_squares", **THESIS_PARAMETERS).fit(
        *rectangle_data
    )
    *components, combined = map(get_heatmap_values, plot.components(fitted))
    assert_allclose(
        np.tensordot(fitted.combination_coefficients_, components, 1), combined, atol=1e-9
    )
    assert len(plot.components(fitted, 0, count=2)) == 3


def test_slices_match_predictions(fitted, data):
    x, y = plot.prediction(fitted, 1, at={0: 0.2, 2: 0.9}).lines[0].get_data()
    assert_allclose(y, fitted.predict(np.column_stack([0 * x + 0.2, x, 0 * x + 0.9])))
    low, median, high = np.percentile(data[0], [0, 50, 100], axis=0)
    lower_right = get_heatmap_values(plot.prediction(fitted, [2, 0]))[0, -1]
    assert_allclose(lower_right, fitted.predict([[low[0], median[1], high[2]]]))


def test_axes_format_dates_durations_and_categories(model, table):
    at = {PRICE_COLUMN: 150, "kind": "top", "wait": pd.Timedelta(hours=3)}
    ax = plot.prediction(model, "day", at=at)
    x, y = ax.lines[0].get_data()
    days = [day.replace(tzinfo=None) for day in dates.num2date(x)]
    assert_allclose(y, model.predict(pd.DataFrame({**at, "day": days})[table[0].columns]))
    assert "2021" in get_texts(ax.get_xticklabels())
    ax = plot.prediction(model, ["wait", "kind"])
    assert (ax.get_xlabel(), round(ax.get_xlim()[1])) == ("wait (hours)", 48)
    assert get_texts(ax.get_yticklabels()) == list(SHIFT_BY_KIND)


def test_main_effects_show_partial_residuals_and_missing_effect(model, table):
    price, kind, *other_axes = plot.main_effects(model, *table)
    price.figure.canvas.draw()
    assert (price.get_xlabel(), get_texts(kind.get_xticklabels())) == (
        PRICE_COLUMN,
        list(SHIFT_BY_KIND),
    )
    x, effect = price.lines[-1].get_data()
    assert np.polyfit(x, effect, 1)[0] == pytest.approx(0.1 + 1 / 3 / 75, abs=0.003)
    x, y = get_scatter_points(price, 0).T
    assert np.std(y - np.interp(x, *price.lines[-1].get_data())) == pytest.approx(0.1, abs=0.03)
    (missing,) = [line for ax in other_axes for line in ax.lines if line.get_label() == "missing"]
    assert missing.get_ydata()[0] == pytest.approx(0.8, abs=0.1)


def test_interactions_plots_strongest_pair_first(model):
    ax = plot.interactions(model)[0]
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == (PRICE_COLUMN, "kind")
    expected = np.outer(np.array([-1, 0, 2]) - 1 / 3, [-50, 50]) / 75
    assert_allclose(get_heatmap_values(ax)[:, [0, -1]], expected, atol=0.2)


def test_sobol_bars_end_at_total_indices(model):
    ax = plot.sobol(model, count=2)
    ax.figure.canvas.draw()
    assert get_texts(ax.get_yticklabels()) == [PRICE_COLUMN, "kind"]
    actual = [bar.get_x() + bar.get_width() for bar in ax.containers[1]]
    assert_allclose(actual, model.sobol_indices().total[:2])


def test_rows_outside_interval_are_drawn_separately(model, table):
    X, y = table
    low, high = model.predict_interval(X, 0.5).T
    is_outside = (y < low) | (y > high)
    ax = plot.predicted_vs_observed(model, X, y, coverage=0.5)
    assert_allclose(get_scatter_points(ax), np.column_stack([model.predict(X), y])[is_outside])


def test_history_draws_steps_on_given_axes(fitted):
    _, ax = plt.subplots()
    assert plot.history(fitted, ax=ax) is ax
    (line,) = [line for line in ax.lines if line.get_label() == "estimated test"]
    steps = {(step["points"], step["estimated_error"]) for step in fitted.history_}
    assert set(zip(*line.get_data(), strict=True)) <= steps
    assert line.get_xdata()[-1] == fitted.history_[-1]["points"]
    assert (np.diff(line.get_xdata()) >= 0).all()


def test_curve_shows_interval_and_observations():
    X = pd.DataFrame({"x": np.linspace(0, 6, 9)})
    y = np.sin(X["x"]).rename(PRICE_COLUMN)
    fitted = SparseGridRegressor().fit(X, y)
    ax = plot.prediction(fitted, X=X, y=y)
    ax.figure.canvas.draw()
    assert ax.get_ylabel() == PRICE_COLUMN
    assert_allclose(get_scatter_points(ax), np.column_stack([X, y]), atol=1e-12)
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    expected = fitted.predict_interval(pd.DataFrame({"x": ax.lines[0].get_xdata()}))
    assert_allclose([band.min(), band.max()], [expected.min(), expected.max()])


def test_validation_shows_validation_rows(fitted):
    report = fitted.validation_
    assert_allclose(
        get_scatter_points(plot.validation(fitted)).T, [report.predicted, report.observed]
    )


def test_classifier_plots_show_class_probability(data):
    X, y = data
    labels = np.array(["low", "middle", "top"])[np.digitize(y, [1, 1.6])]
    fitted = SparseGridClassifier().fit(X, labels)
    ax = plot.prediction(fitted, 0, at={1: 0.5, 2: 0.5}, X=X, y=labels, target=2)
    x, actual = ax.lines[0].get_data()
    assert ax.get_ylabel() == "probability of top"
    assert_allclose(actual, fitted.predict_proba(np.c_[x, np.full((len(x), 2), 0.5)])[:, 2])
    probabilities, frequencies = get_scatter_points(plot.validation(fitted)).T
    assert np.corrcoef(probabilities, frequencies)[0, 1] > 0.8
    assert_allclose(get_scatter_points(ax)[:, 1], labels == "top")
    probabilities, frequencies = get_scatter_points(
        plot.predicted_vs_observed(fitted, X, labels, target=2)
    ).T
    assert len(probabilities) <= 10
    assert_allclose([probabilities[[0, -1]], frequencies[[0, -1]]], [[0, 1]] * 2, atol=0.1)


def test_log_link_adjusts_observations_multiplicatively(rng):
    X = rng.uniform(0, 3, (400, 2))
    noise = rng.lognormal(0, 0.2, 400)
    y = np.exp(X.sum(axis=1)) * noise
    fitted = SparseGridRegressor(link="log").fit(X, y)
    x, adjusted_y = get_scatter_points(plot.prediction(fitted, 0, at={1: 0}, X=X, y=y)).T
    assert_allclose(adjusted_y, np.exp(x) * noise, rtol=0.25)


@pytest.mark.parametrize(("day_count", "is_aliased"), [(60, False), (1100, True)])
def test_weekday_is_fixed_only_if_weekly_cycle_would_alias(day_count, is_aliased, rng):
    X = pd.DataFrame({"day": pd.Timestamp("2021-01-04") + pd.to_timedelta(range(day_count), "D")})
    X = X.sample(1000, replace=True, random_state=0)
    y = 1.0 * (X["day"].dt.day_of_week > 4) + rng.normal(0, 0.05, 1000)
    fitted = SparseGridRegressor().fit(X, y)
    for ax in plot.prediction(fitted, X=X, y=y), plot.main_effects(fitted)[0]:
        x, curve = ax.lines[-1].get_data()
        weekdays = {f"day, on {day:%A}s" for day in dates.num2date(x)}
        assert np.ptp(curve) == pytest.approx(0 if is_aliased else 1, abs=0.25)
        assert {ax.get_xlabel()} == (weekdays if is_aliased else {"day"})


def test_target_selects_output_of_target_pca(data):
    X, times = data[0][:40], np.linspace(0, 1, 30)
    fitted = SparseGridRegressor().fit(X, np.sin(times * (2 + X[:, :1])))
    x, actual = plot.prediction(fitted, 0, at={1: 0.5, 2: 0.5}, target=20).lines[0].get_data()
    assert_allclose(actual, fitted.predict(np.c_[x, np.full((len(x), 2), 0.5)])[:, 20])
    assert plot.sobol(fitted, target=20).containers[0][0].get_width() > 0.99
    assert "leading component" in plot.validation(fitted, target=20).get_xlabel()


def test_time_axis_ignores_matplotlib_timezone():
    X = pd.DataFrame({"t": pd.date_range("2024-01-01 08:00", "2024-01-01 12:00", 50, tz="UTC")})
    fitted = CombinationRegressor(2).fit(X, np.arange(50))
    with plt.rc_context({"timezone": "Asia/Tokyo"}):
        assert "10:00" in get_texts(plot.prediction(fitted).get_xticklabels())


def test_dask_frame_matches_pandas_frame(model, table):
    dask_X = pytest.importorskip("dask.dataframe").from_pandas(table[0], 2)
    actual, expected = (
        get_scatter_points(plot.predicted_vs_observed(model, X, table[1]))
        for X in (dask_X, table[0])
    )
    assert_allclose(actual, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["grid", "history", "main_effects", "prediction", "sobol", "validation"]
)
def test_constant_model_draws_without_warnings(estimator, data, name):
    constant = estimator().fit(data[0][:, :1], np.ones(len(data[0])))
    np.ravel(getattr(plot, name)(constant))[0].figure.canvas.draw()


def test_target_selects_column_of_multi_target_y(fixed_estimator, data):
    X, y = data
    Y = np.column_stack([y, 5 - y])
    fitted = fixed_estimator().fit(X, Y)
    ax = plot.predicted_vs_observed(fitted, X, Y, coverage=None, target=1)
    assert_allclose(get_scatter_points(ax), np.column_stack([fitted.predict(X)[:, 1], 5 - y]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, X: plot.grid(SparseGridRegressor()), NotFittedError, "not fitted"),
        (lambda m, X: plot.grid(X), TypeError, "sgct estimator"),
        (lambda m, X: plot.scheme(m), TypeError, "no component grids"),
        (lambda m, X: plot.prediction(m, "cost"), ValueError, "columns has 'cost'"),
        (lambda m, X: plot.prediction(m, [0, 1, 2]), ValueError, "columns must"),
        (lambda m, X: plot.prediction(m, [1, "kind"]), ValueError, "columns must"),
        (lambda m, X: plot.prediction(m, 0, at={"day": 3}), ValueError, "dates .* at"),
        (lambda m, X: plot.prediction(m, 0, at={0: 3}), ValueError, "at must not"),
        (lambda m, X: plot.history(m, target=1), ValueError, "target must"),
        (lambda m, X: plot.main_effects(m, X, [1, 2]), ValueError, "y has 2"),
        (lambda m, X: plot.main_effects(m, axes=plt.gca()), ValueError, "hold 4 axes"),
        (lambda m, X: plot.main_effects(m, columns=[]), ValueError, "columns must"),
        (lambda m, X: plot.sobol(m, count=0), ValueError, "count must"),
        (lambda m, X: plot.interactions(m, [0, 1]), ValueError, "pairs must"),
    ],
)
def test_invalid_arguments_raise(model, table, call, error, message):
    with pytest.raises(error, match=message):
        call(model, table[0])
