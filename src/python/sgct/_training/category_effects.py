"""Adds the effects of categories to a grid of the hierarchical or a combination method.

A grid is the fitted sparse grid model, in which a category is only a position on [0, 1]. Random
effects add ridge-penalized coefficients per category. An unseen category is absent from training.
A point is one fitted coefficient, which counts toward `max_points`.
"""

from dataclasses import replace

from sgct._base.backend import Floats
from sgct._model.expansion import sum_expansions
from sgct._model.node import Node
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.folds import Folds
from sgct._preprocessing.training_data import TrainingData
from sgct._training.category_positions import fit_unseen_category_shifts
from sgct._training.context import FitContext
from sgct._training.random_effects import RandomEffects, refit_random_effects, select_random_effects
from sgct._training.unseen_categories import impute_unseen_categories

_MAX_CATEGORY_COLUMNS = 50


def fit_category_effects(
    data: TrainingData,
    feature_space: FeatureSpace,
    grid: Node,
    fold_predictions: Floats | None,
    context: FitContext,
) -> tuple[RandomEffects, Floats | None]:
    """Return the random effects to add to `grid`, and its `fold_predictions` with them.

    Without `fold_predictions` of shape (folds, rows), the terms are selected on a random fold.
    """
    frequencies, options = data.category_frequencies, context.options
    base_predictions = fold_predictions
    if base_predictions is None:
        if not frequencies:
            return RandomEffects(), None
        data = replace(data, folds=Folds.create_shuffled(data.sample_size, context.seed))
        base_predictions = grid.predict(data.sample.X, options)[None]
    largest_columns = sorted(frequencies, key=lambda j: -len(frequencies[j]))[
        :_MAX_CATEGORY_COLUMNS
    ]
    # One entry is the unseen category, so this requires at least two observed categories.
    columns = [column for column in largest_columns if len(frequencies[column]) > 2]

    max_points = context.budget.max_points - grid.count_parameters()
    selected = select_random_effects(
        data, feature_space, base_predictions, columns, max_points, context
    )
    effects, posterior = refit_random_effects(data, selected, grid, max_points, context)
    # An unseen category gets the mean effect: first of the random effects, then of `grid`.
    effects = impute_unseen_categories(
        effects, frequencies, max_points - effects.count_parameters(), context
    )
    shifts = fit_unseen_category_shifts(
        grid, data, max_points - effects.count_parameters(), context
    )
    if fold_predictions is not None:
        fold_predictions = fold_predictions + selected.fold_predictions
    return RandomEffects(sum_expansions([effects, shifts]), posterior), fold_predictions
