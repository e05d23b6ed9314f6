"""Ranks the dimensions by their marginal effects on the target.

A dimension is a transform of one column onto [0, 1]. Its main effect is estimated by regressing the
targets on each of a few basis functions of that dimension separately.
"""

import numpy as np

from sgct._base.backend import ExecutionOptions, Floats, RowBatch, core
from sgct._base.basis import Basis, compute_term_offsets
from sgct._preprocessing.dimension import TransformType
from sgct._preprocessing.feature_space import FeatureSpace

SCREENING_FUNCTION_COUNT = 5  # per numeric dimension: four hats and a linear function


def compute_main_effects(
    feature_space: FeatureSpace,
    transform_type: TransformType,
    rows: RowBatch,
    options: ExecutionOptions,
) -> Floats:
    """Return, per dimension, the mean square of the targets that a few functions of it explain."""
    terms = [
        (feature_space.create_axis(index, basis, level),)
        for basis, level in ((Basis.HAT_LINEAR, 3), (Basis.LEGENDRE, 1))
        for index in range(len(feature_space))
    ]
    transforms = feature_space.get_transforms(transform_type)
    # Per function phi, `products` is sum(w * phi * y) and `norms` is sum(w * phi^2), so phi alone
    # explains the sum of squares products^2 / norms.
    products, norms = core.compute_function_sums(transforms, terms, False, rows, options).T
    term_effects = np.add.reduceat(
        products**2 / norms.clip(1e-12), compute_term_offsets(terms)[:-1]
    )
    effects = term_effects.reshape(2, -1).sum(axis=0)
    # A category has the same axis in both terms. Each of its functions explains one row's variance
    # by chance, which is subtracted as far as it has more functions than a numeric dimension.
    sizes = np.array(feature_space.category_counts)
    chance_effects = (sizes - 1 - SCREENING_FUNCTION_COUNT) * rows.compute_mean_square(rows.targets)
    return np.asarray(np.where(sizes > 0, effects / 2 - chance_effects, effects) / len(rows.X))


def select_largest(values: Floats, count: int) -> list[int]:
    """Return the indices of the `count` largest values, in ascending order."""
    return sorted(np.argsort(-values, kind="stable")[:count].tolist())
