"""Compare Sobol indices and effects with enumeration, quadrature, Monte Carlo and known values."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.exceptions import NotFittedError

from sgct import CombinationRegressor, SobolIndices, SparseGridRegressor, datasets
from sgct._base.backend import ExecutionOptions
from sgct._base.basis import Axis, Basis, compute_term_offsets
from sgct._base.transforms import FeatureTransform
from sgct._inspection.anova import Anova
from sgct._inspection.distributions import Distributions
from sgct._model.expansion import Expansion
from sgct._model.marginals import Marginals


def predict_on_grid(predict, axis_points):
    """Evaluate `predict` on the Cartesian product of `axis_points`, with one axis per column."""
    grid = np.stack(np.meshgrid(*axis_points, indexing="ij"), axis=-1)
    return predict(grid.reshape(-1, len(axis_points))).reshape(grid.shape[:-1])


def evaluate_expansion_on_grid(expansion, axis_points):
    return predict_on_grid(lambda X: expansion.predict(X, ExecutionOptions()), axis_points)


def enumerate_indices(values):
    """Return the first-order, total and second-order indices of equally probable `values`."""
    axes = range(values.ndim)

    def compute_closed_index(*subset):
        return values.mean(axis=tuple(set(axes) - set(subset))).var() / values.var()

    first_order = np.array([compute_closed_index(j) for j in axes])
    second_order = np.zeros((values.ndim, values.ndim))
    for j, k in combinations(axes, 2):
        second_order[j, k] = second_order[k, j] = (
            compute_closed_index(j, k) - first_order[j] - first_order[k]
        )
    total = [values.var(axis=j).mean() / values.var() for j in axes]
    return first_order, total, second_order


def assert_arrays_close(actual, expected, tolerance):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=0, atol=tolerance)


def to_arrays(indices):
    return indices.first_order, indices.total, indices.second_order


def create_anova(expansion, quantiles, ranges):
    """Decompose `expansion` for columns uniform over their `quantiles`, or over their `ranges`."""
    bin_count, column_count = quantiles.shape
    probabilities = np.full(bin_count, 1 / bin_count)
    marginals = Marginals(np.sort(quantiles, axis=0), probabilities, np.zeros(column_count))
    return Anova(expansion, column_count, Distributions(marginals, ranges).compute_quadrature)


def create_random_expansion(rng, bases, column_count, *, uses_all_columns):
    """Return random terms on two transforms and a missing-value indicator per column."""
    transforms = [
        FeatureTransform(
            j, np.array([0, rng.uniform(0.3, 0.7), 1]), np.array([0, 0.45, 1]), -0.2, 1.3, 0.4
        )
        for j in [*range(column_count)] * 2
    ]
    transforms += [
        FeatureTransform(j, np.array([0.0, 1.0]), np.full(2, 0.2), 0, 1, 0.9)
        for j in range(column_count)
    ]

    def create_random_axis(transform_index):
        basis, level = rng.choice(bases), int(rng.choice([2, 2, 3, 4, 7]))
        if basis in (Basis.NODAL_ZERO, Basis.NODAL_LINEAR):
            return Axis(
                transform_index, Basis(basis), knots=tuple(np.sort(rng.random(level**2 - 3)))
            )
        return Axis(
            transform_index, Basis(basis), 3 * level - 1 if basis == Basis.LEGENDRE else level
        )

    terms = []
    for _ in range(30):
        columns = (
            range(column_count)
            if uses_all_columns
            else np.flatnonzero(rng.random(column_count) < 0.6)
        )
        term = [create_random_axis(int(j + column_count * rng.integers(2))) for j in columns]
        if rng.random() < 0.3:
            term.append(Axis(2 * column_count + int(rng.integers(column_count)), Basis.LEGENDRE, 1))
        terms.append(tuple(term))
    offsets = compute_term_offsets(terms)
    positions = np.unique(rng.integers(offsets[:-1], offsets[1:], (60, len(terms))))
    return Expansion(transforms, terms, positions, rng.normal(size=len(positions)))


ALL_BASES = list(Basis)[1:-1]  # the tests of fitted tables cover the last, CATEGORY


@pytest.mark.parametrize("uses_all_columns", [False, True])
@pytest.mark.parametrize("bases", [*([basis] for basis in ALL_BASES), ALL_BASES])
def test_random_expansion_agrees_with_enumeration(rng, bases, uses_all_columns):
    quantiles = rng.uniform(-0.3, 1.4, (12, 4))
    quantiles[-3:, 1] = np.nan
    quantiles[:5, 2] = 0.5
    expansion = create_random_expansion(rng, bases, 4, uses_all_columns=uses_all_columns)
    values = evaluate_expansion_on_grid(expansion, quantiles.T)
    anova = create_anova(expansion, quantiles, {})
    assert_arrays_close(anova.compute_indices(), enumerate_indices(values), 1e-11)

    pair_means = values.mean(axis=(0, 2))
    main_effect = pair_means.mean(axis=1) - pair_means.mean()
    interaction = pair_means - main_effect[:, None] - pair_means.mean(axis=0)
    actual_main = anova.compute_effect([1], [quantiles[:, 1]])
    actual_interaction = anova.compute_effect([3, 1], quantiles.T[[3, 1]]).T
    assert_arrays_close(
        (actual_main, actual_interaction), (main_effect, interaction), 1e-11 * values.std()
    )


@pytest.mark.parametrize("basis", ALL_BASES)
@pytest.mark.parametrize("bounds", [(-0.5, 1.6), (0.31, 0.64)])
def test_uniform_ranges_agree_with_a_fine_midpoint_rule(rng, basis, bounds):
    expansion, quantiles = (
        create_random_expansion(rng, [basis], 2, uses_all_columns=False),
        rng.random((3, 2)),
    )
    edges = np.linspace(*bounds, 200_001)
    values = evaluate_expansion_on_grid(expansion, [(edges[1:] + edges[:-1]) / 2, quantiles[:, 1]])
    assert_arrays_close(
        create_anova(expansion, quantiles, {0: bounds}).compute_indices(),
        enumerate_indices(values),
        1e-6,
    )


def test_fitted_models_agree_with_monte_carlo(fitted, rng):
    ranges = [(0.1, 0.9), (0.0, 1.0), (0.3, 0.8)]
    a, b = rng.uniform(*np.transpose(ranges), (2, 50_000, 3))
    predictions = fitted.predict(a)
    indices = fitted.sobol_indices(ranges)
    for j in range(3):
        is_column = np.arange(3) == j
        total = np.mean((predictions - fitted.predict(np.where(is_column, b, a))) ** 2) / 2
        complement = np.mean((predictions - fitted.predict(np.where(is_column, a, b))) ** 2) / 2
        assert indices.total[j] == pytest.approx(total / predictions.var(), abs=0.015)
        assert indices.first_order[j] == pytest.approx(
            1 - complement / predictions.var(), abs=0.015
        )


def test_zero_boundary_in_70_columns_agrees_with_monte_carlo(rng):
    """Each term has 70 axes, which exceeds NumPy's limit of 64 array dimensions."""
    bounds = 0.48, 0.52
    X = rng.uniform(*bounds, (300, 70))
    model = CombinationRegressor(
        level=2, boundary="zero", scaling=None, regularization=1e-6, opticom=None
    ).fit(X, X[:, 0] + X[:, 1])
    a, b = rng.uniform(*bounds, (2, 20_000, 70))
    predictions = model.predict(a)
    swapped_predictions = [model.predict(np.where(np.arange(70) == j, b, a)) for j in range(3)]
    expected = np.mean((predictions - swapped_predictions) ** 2, axis=1) / 2 / predictions.var()
    assert model.sobol_indices([bounds] * 70).total[:3] == pytest.approx(expected, rel=0.05)


def test_ishigami_indices_match_analytic_values():
    function = datasets.ishigami()
    model = SparseGridRegressor(n_jobs=1).fit(*function.sample(800))
    assert_arrays_close(
        to_arrays(model.sobol_indices(function.bounds)), datasets.ishigami_indices(), 0.002
    )


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    size = rng.choice([1.0, 2.0, 5.0, np.nan], 120)
    kind = rng.choice(["a", "b", "c"], 120)
    X = pd.DataFrame({"size": size, "kind": kind, "load": rng.uniform(0, 500, 120)})
    return X, 10 * np.nan_to_num(size, nan=3) * (1 + (kind == "b")) + X["load"].to_numpy() / 20


@pytest.fixture(scope="module")
def table_model(fixed_estimator, table):
    """A model of `table` without a range limiter, which `scaling=(0, 1)` disables."""
    return fixed_estimator(scaling=(0, 1)).fit(*table)


def test_categories_and_missing_values_agree_with_enumeration(table_model, table):
    X = table[0]
    codes, uniques = zip(*(X[name].factorize(use_na_sentinel=False) for name in X), strict=True)
    grid = pd.MultiIndex.from_product(uniques, names=X.columns).to_frame(index=False)
    values = table_model.predict(grid).reshape(list(map(len, uniques)))[np.ix_(*codes)]
    assert_arrays_close(to_arrays(table_model.sobol_indices()), enumerate_indices(values), 1e-10)

    pair_means = values.mean(axis=2)
    main_effect = pair_means.mean(axis=0) - pair_means.mean()
    np.testing.assert_allclose(table_model.effect("kind", X["kind"]), main_effect, atol=1e-9)
    np.testing.assert_allclose(
        table_model.effect(("size", 1), (X["size"], list(X["kind"]))),
        pair_means - main_effect - pair_means.mean(axis=1, keepdims=True),
        atol=1e-9,
    )


def test_ranges_by_name_index_and_position_agree(table_model):
    expected = table_model.sobol_indices([None, None, (0, 50)])
    assert expected.total[2] < table_model.sobol_indices().total[2] / 10
    for ranges in ({"load": (0, 50)}, {2: [0, 50], "kind": None}):
        assert_arrays_close(to_arrays(table_model.sobol_indices(ranges)), to_arrays(expected), 0)


def test_zero_width_range_fixes_column(table_model):
    indices = table_model.sobol_indices({"size": (2, 2)})
    assert indices.total[0] == 0
    assert indices.total.sum() >= 1 - 1e-12


def test_narrow_ranges_give_normalized_squared_gradient(fitted):
    point = np.array([0.21, 0.63, 0.42])
    squares = fitted.gradient([point])[0] ** 2
    indices = fitted.sobol_indices(np.column_stack([point - 1e-8, point + 1e-8]))
    np.testing.assert_allclose(indices.first_order, squares / squares.sum(), atol=1e-5)


def test_constant_target_gives_zeros(estimator, data):
    model = estimator().fit(data[0], np.full(200, 7.0))
    assert not any(array.any() for array in to_arrays(model.sobol_indices()))
    assert not model.feature_importances_.any()
    assert not model.effect(0, [0.1, 0.2]).any()


def test_ranges_outside_clipping_bounds_give_zeros(fitted):
    assert not any(array.any() for array in to_arrays(fitted.sobol_indices([(5, 6)] * 3)))


@pytest.mark.parametrize("knot_count", [3, 40])
def test_hats_that_sum_to_a_constant_give_zeros(rng, knot_count):
    transforms = [
        FeatureTransform(j, np.array([0.0, 1.0]), np.array([0.0, 1.0]), 0, 1, 0.5) for j in range(2)
    ]
    term = tuple(
        Axis(j, Basis.NODAL_LINEAR, 0, tuple(np.sort(rng.random(knot_count)))) for j in (0, 1)
    )
    for terms in ([term], [term, ()]):
        expansion = Expansion.from_dense(
            transforms, terms, np.full(compute_term_offsets(terms)[-1], 0.3)
        )
        anova = create_anova(expansion, rng.random((50, 2)), {0: (0, 1)})
        assert not any(array.any() for array in anova.compute_indices())


def test_multi_target_results_match_single_target_models(fixed_estimator, data):
    X, y = data
    model = fixed_estimator().fit(X, np.column_stack([y, 3 * X[:, 2]]))
    single_target_models = [fixed_estimator().fit(X, target) for target in (y, 3 * X[:, 2])]
    totals = np.array([single.sobol_indices().total for single in single_target_models])
    np.testing.assert_allclose(
        [indices.total for indices in model.sobol_indices()], totals, atol=1e-9
    )
    importances = totals / totals.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.feature_importances_, importances.mean(axis=0), atol=1e-9)
    arguments = (1, 2), ([0.1, 0.5, 0.7], [0.2, 0.9])
    expected = np.stack([single.effect(*arguments) for single in single_target_models], axis=-1)
    assert expected.shape == (3, 2, 2)
    np.testing.assert_allclose(model.effect(*arguments), expected, atol=1e-9)


def test_scipy_distributions_agree_with_enumeration(fitted):
    distributions = [stats.truncnorm(-2, 2, 0.5, 0.1), stats.uniform(0.2, 0.5), stats.beta(2, 5)]
    probabilities = (np.arange(60) + 0.5) / 60
    quantiles = [distribution.ppf(probabilities) for distribution in distributions]
    values = predict_on_grid(fitted.predict, quantiles)
    assert_arrays_close(
        to_arrays(fitted.sobol_indices(distributions)), enumerate_indices(values), 0.01
    )


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_sampled_indices_and_effects_agree_with_predictions(loss, rng):
    X = (rng.integers(40, size=(600, 3)) + 0.5) / 40
    y = np.exp(2 * X[:, 0] + 3 * X[:, 1] * X[:, 2] + rng.normal(0, 0.05, 600))
    model = SparseGridRegressor(loss=loss, link="log").fit(X, y)
    values = predict_on_grid(model.predict, [(np.arange(100) + 0.5) / 100] * 3)
    indices = model.sobol_indices([(0, 1)] * 3)
    assert not indices.exact
    assert_arrays_close(to_arrays(indices), enumerate_indices(values), 0.005)

    background_X = np.column_stack([rng.choice(column, 200_000) for column in X.T])
    means = [model.predict(np.where([0, 1, 0], x, background_X)).mean() for x in (0.2, 0.9)]
    effect = model.effect(1, [0.2, 0.9])
    np.testing.assert_allclose(
        effect, means - model.predict(background_X).mean(), atol=0.01 * y.std()
    )


def test_smooth_target_uses_closed_form():
    function = datasets.friedman1()
    assert SparseGridRegressor().fit(*function.sample(5_000, noise=1)).sobol_indices().exact


def test_unexplained_fraction_matches_noise_variance(estimator, truth, rng):
    X = rng.random((4_000, 3))
    y = truth(X) + rng.normal(0, 0.4, len(X))
    indices = estimator().fit(X, y).sobol_indices()
    assert indices.unexplained == pytest.approx(0.4**2 / y.var(), rel=0.2)
    assert "unexplained" in str(indices)


@pytest.mark.filterwarnings("error")
def test_warns_only_if_correlated_columns_are_important(estimator, rng):
    X = rng.normal(size=(500, 3))
    X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
    estimator().fit(X, X[:, 2]).sobol_indices()
    with pytest.warns(UserWarning, match="correlated"):
        estimator().fit(X, X[:, 0] + X[:, 1]).sobol_indices()


def test_names_are_column_names_or_defaults(fitted, table_model):
    assert fitted.sobol_indices().names == ["x0", "x1", "x2"]
    assert table_model.sobol_indices().names == ["size", "kind", "load"]


def test_repr_is_a_table():
    second_order = np.array([[0, 0.25], [0.25, 0]])
    indices = SobolIndices(
        ["age", "dose"], np.array([0.25, 0.5]), np.array([0.5, 0.75]), second_order
    )
    assert str(indices).splitlines() == [
        "column      first order   total",
        "dose             0.5000  0.7500",
        "age              0.2500  0.5000",
        "",
        "pair        second order",
        "age & dose        0.2500",
    ]


def test_unfitted_estimator_raises(estimator):
    assert not hasattr(estimator(), "feature_importances_")
    with pytest.raises(NotFittedError):
        estimator().sobol_indices()
    with pytest.raises(NotFittedError):
        estimator().effect(0, [0.5])


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("sobol_indices", [[(0, 1)]], "ranges must have"),
        ("sobol_indices", [3], "ranges must have"),
        ("sobol_indices", [{"sise": (0, 1)}], "ranges has 'sise'"),
        ("sobol_indices", [{"kind": (0, 1)}], "'kind', which is a category"),
        ("sobol_indices", [{"size": (1, 0)}], "low <= high for 'size'"),
        ("sobol_indices", [{"size": (0, np.inf)}], "finite"),
        ("sobol_indices", [{"size": 1}], "finite"),
        ("effect", [3, [1.0]], "columns has 3"),
        ("effect", [("size", 0), ([1.0], [1.0])], "two different"),
        ("effect", [(0, 2), [1.0, 2.0]], "values must be"),
        ("effect", ["size", [np.inf]], "infinity"),
        ("effect", ["size", ["big"]], "values"),
    ],
)
def test_invalid_arguments_raise(table_model, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(table_model, method)(*arguments)
