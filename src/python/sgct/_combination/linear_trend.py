"""Fit the trend that the default combination estimators subtract before they fit their grids.

The *baseline* consists of a trend and the random effects of categories. `max_points` limits the
number of parameters. A *main effect* is the mean square of the target that one dimension explains.
"""

import math

import numpy as np
from scipy.special import chdtri

from sgct._model.expansion import sum_expansions
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.training_data import TrainingData
from sgct._training.adaptive_basis import FoldData, fit_linear_model
from sgct._training.baseline import Baseline, fit_baseline
from sgct._training.category_positions import MAX_POSITIONED_CATEGORIES
from sgct._training.context import FitContext
from sgct._training.screening import SCREENING_FUNCTION_COUNT, compute_main_effects

_MAX_ROWS = 20_000
_MAX_UNSCREENED_DIMENSIONS = 20
_SIGNIFICANCE_LEVEL = 0.01
_MIN_TEST_ROWS = 30  # up to this many rows, any decrease in the estimated error is accepted


def fit_linear_baseline(
    data: TrainingData, feature_space: FeatureSpace, max_points: float, context: FitContext
) -> Baseline:
    """Return the baseline, with a linear model added to its trend if that is significant."""
    baseline = fit_baseline(data, feature_space, MAX_POSITIONED_CATEGORIES, max_points, context)
    max_points -= baseline.expansion.count_parameters()
    if max_points < 1:
        context.record_stop("max_points")
        return baseline
    fold = FoldData.from_sample(data.subtract_trend(baseline.expansion, context.options), _MAX_ROWS)
    feature_space = feature_space.disable_column(data.folds.time_column)
    row_count, null_error = fold.training_count, fold.rows.compute_mean_square(fold.rows.targets)
    max_size = math.inf
    if len(feature_space) > max(row_count / 2, _MAX_UNSCREENED_DIMENSIONS):
        # The trend is not cross-validated, so with many dimensions, limit its size to the constant
        # plus the number of significant main effects (chi-squared test, Bonferroni correction).
        effects = compute_main_effects(feature_space, "linear", fold.rows, context.options)
        critical_value = chdtri(SCREENING_FUNCTION_COUNT + 1, _SIGNIFICANCE_LEVEL / len(effects))
        max_size = 1.0 + np.count_nonzero(effects * row_count > critical_value * null_error)
    linear = fit_linear_model(fold, feature_space, min(max_size, max_points), context)[1]
    if linear.size == max_points < max_size:
        context.record_stop("max_points")

    # `optimism` approximates the log likelihood that tuning the prior gains on pure noise; its
    # constants are empirical. `chance_ratio` is the error ratio that such a gain corresponds to.
    optimism = (4 + row_count * linear.mean_leverage / 2) * fold.variance_inflation
    chance_ratio = math.exp(-optimism / row_count) if row_count > _MIN_TEST_ROWS else 1
    if not linear.estimate_test_error() < chance_ratio * null_error:  # also true for NaN
        return baseline
    return baseline._replace(trend=sum_expansions([baseline.trend, linear.to_expansion()]))
