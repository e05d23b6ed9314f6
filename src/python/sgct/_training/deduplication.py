"""Merges rows that are one observation: duplicates, rounded copies and replicate measurements.

Such rows are much closer to each other than rows usually are, and have similar residuals. If they
were split between training and validation, their shared noise would be mistaken for signal.

A cluster is a set of such rows; `clusters` gives each row's cluster index, as in [0, 1, 0, 2].
A warp maps a column onto [0, 1], between min-max scaling and ranks. The pilot is a small, fast
model of the target. All thresholds are empirical.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import gammainc

from sgct._base.backend import ExecutionOptions, Floats, Integers, RowBatch, core
from sgct._base.transforms import apply_transforms
from sgct._preprocessing.feature_space import FeatureSpace
from sgct._preprocessing.folds import Folds
from sgct._preprocessing.training_data import TrainingData

_MAX_CLUSTER_SIZE = 24  # larger clusters are points of a design, at which predictions are needed
_SKETCH_DIMENSIONS = 6  # of the random projection in which distances are measured
_MIN_PROBE_ROWS = 256  # whose nearest neighbors show whether a full search is needed
_ROUNDING_RADIUS = 1e-3  # relative to the median distance to the farthest searched neighbor
_MIN_REPLICATE_CLUSTERS = 15
_SIGNIFICANCE_LEVEL = 1e-3
_MISSING_SENTINEL = -(2.0**60)  # an integer that no column contains
_MIN_COLLISION_FRACTION = 0.7  # of the repeated rows, for all of them to count as coincidences
# These limit the within-cluster variance over the total variance, for clusters to be merged.
_MAX_RESIDUAL_VARIANCE_RATIO, _MAX_TARGET_VARIANCE_RATIO = 0.5, 1e-6
_CELLS_PER_RADIUS = 8  # the resolution of the grid to which rows are rounded
_MAX_PROBE_DISTANCES = 4_000_000  # probed rows times all rows, unless `_MIN_PROBE_ROWS` needs more


def merge_duplicates(
    data: TrainingData,
    feature_space: FeatureSpace,
    compute_residuals: Callable[[], Floats],
    options: ExecutionOptions,
) -> tuple[TrainingData, Integers]:
    """Return the data with each cluster of duplicates averaged, and each old row's new index.

    `data` itself is returned if there are none. `compute_residuals` gives those of a pilot model.
    """
    X, targets, _ = data.sample
    features = apply_transforms(feature_space.get_transforms("warp"), X, options)
    clusters = _find_clusters(features, options)
    if clusters is not None and not _are_random_collisions(X, clusters):
        variance_ratio = _compute_within_variance_ratio(clusters, compute_residuals())
        if variance_ratio < _MAX_RESIDUAL_VARIANCE_RATIO:
            return _average_clusters(data, clusters, correlation=1 - variance_ratio), clusters

    # A row counter differs between duplicates. It may also be a time, so the targets must be equal.
    counters = [d.column for d in feature_space.dimensions if _is_row_counter(d.values)]
    clusters = _find_clusters(np.delete(features, counters, axis=0), options) if counters else None
    if clusters is not None:
        variance_ratio = _compute_within_variance_ratio(clusters, targets)
        if variance_ratio < _MAX_TARGET_VARIANCE_RATIO:
            return _average_clusters(data, clusters, correlation=1 - variance_ratio), clusters
    return data, np.arange(len(targets))


def _is_row_counter(values: Floats) -> bool:
    """Return whether `values` are distinct integers that fill at least half of their range."""
    # Checking only the first few values for integers is enough to reject most columns.
    are_integers = bool((values[:8] == values[:8].round()).all())
    is_dense = are_integers and float(np.ptp(values)) < 2 * len(values)
    return is_dense and len(np.unique(values)) == len(values)


def _are_random_collisions(X: Floats, clusters: Integers) -> bool:
    """Return whether rows repeat only because the columns have few values, as new rows will too.

    Rows then repeat about as often after shuffling each column separately. That test says nothing
    about a single column, whose values must instead be integers.
    """
    X = np.nan_to_num(X, nan=_MISSING_SENTINEL)
    varying = X[:, (X[0] != X).any(axis=0)]
    if varying.shape[1] == 1:
        return bool((varying == varying.round()).all())
    shuffled = np.ascontiguousarray(np.random.default_rng(0).permuted(varying, axis=0))
    shuffled_repeat_count = len(X) - len(set(map(bytes, shuffled)))
    repeat_count = len(X) - 1 - clusters.max()
    return bool(shuffled_repeat_count >= _MIN_COLLISION_FRACTION * repeat_count)


def _find_clusters(features: Floats, options: ExecutionOptions) -> Integers | None:
    """Return the cluster of each row, numbered by first occurrence; None if all are singletons.

    `features` has the shape (dimensions, rows).
    """
    dimension_count, row_count = features.shape
    if row_count < 3 or not dimension_count:
        return None
    sketch_shape = dimension_count, min(dimension_count, _SKETCH_DIMENSIONS)
    points = features.T @ np.random.default_rng(0).standard_normal(sketch_shape)
    radius = _estimate_cluster_radius(points, options)
    if radius is None:
        return None

    # Rounding to a fine grid merges exact ties, which make a k-d tree slow.
    distinct, inverse = np.unique(
        (points * (_CELLS_PER_RADIUS / radius)).round(), axis=0, return_inverse=True
    )
    first, second = KDTree(distinct).query_pairs(_CELLS_PER_RADIUS, output_type="ndarray").T
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), shape=(len(distinct),) * 2)
    clusters = sparse.csgraph.connected_components(graph, directed=False)[1][inverse.ravel()]
    # Each row of an oversized cluster gets a unique negative label, and so becomes a singleton.
    is_too_large = np.bincount(clusters)[clusters] > _MAX_CLUSTER_SIZE
    clusters = np.where(is_too_large, -1 - np.arange(row_count), clusters)
    _, first_rows, clusters = np.unique(clusters, return_index=True, return_inverse=True)
    if len(first_rows) == row_count:
        return None
    # The double argsort is the rank of each cluster's first row.
    return np.asarray(first_rows.argsort().argsort()[clusters])


def _estimate_cluster_radius(points: Floats, options: ExecutionOptions) -> float | None:
    """Return the distance within which rows are duplicates; None if no probed rows are so close."""
    row_count, dimension_count = points.shape
    probe_count = min(row_count, max(_MIN_PROBE_ROWS, _MAX_PROBE_DISTANCES // row_count))
    neighbors = core.find_nearest_rows(
        RowBatch(points),
        np.ones(dimension_count),
        [False] * dimension_count,
        probe_count,
        min(_MAX_CLUSTER_SIZE, row_count - 1),
        options,
    )
    # `distances` has the shape (probed rows, neighbors), with the nearest neighbor first.
    distances = np.linalg.norm(points[neighbors] - points[:probe_count, None], axis=2)
    background_distance = float(np.median(distances[:, -1]))

    # Replicates differ by more than rounding. They show as a gap after the first few neighbors:
    # four times the radius is still below the background distance, and adds under 20% more
    # neighbors. The last condition estimates the number of clusters.
    replicate_radius = 3 * float(np.median(distances[:, 0]))
    close_count = np.count_nonzero(distances <= replicate_radius)
    has_replicates = (
        4 * replicate_radius < background_distance
        and np.count_nonzero(distances <= 4 * replicate_radius) < 1.2 * close_count
        and row_count / (1 + close_count / probe_count) >= _MIN_REPLICATE_CLUSTERS
    )
    radius = max(replicate_radius if has_replicates else 0, _ROUNDING_RADIUS * background_distance)
    return None if background_distance < 1e-9 or distances.min() > radius else radius


def _compute_within_variance_ratio(clusters: Integers, values: Floats) -> float:
    """Return the within-cluster variance over the total, or 1 if it is not significantly less."""
    sizes = np.bincount(clusters)
    degrees_of_freedom = len(clusters) - len(sizes)
    deviations = values - (np.bincount(clusters, values) / sizes)[clusters]
    ratio = float(deviations @ deviations / degrees_of_freedom / max(values.var(), 1e-20))
    p_value = gammainc(degrees_of_freedom / 2, ratio * degrees_of_freedom / 2)  # chi-squared
    return ratio if p_value < _SIGNIFICANCE_LEVEL else 1.0


def _average_clusters(data: TrainingData, clusters: Integers, correlation: float) -> TrainingData:
    """Replace each cluster by its weighted mean. `correlation` is that of errors within one."""
    rows = data.sample
    first_rows, sizes = np.unique(clusters, return_index=True)[1], np.bincount(clusters)
    total_weights = np.bincount(clusters, rows.row_weights)

    def compute_means(values: Floats) -> Floats:
        """Average the differences from each first row, so that equal values stay exact."""
        differences = np.nan_to_num(values - values[first_rows][clusters]) * rows.row_weights
        mean_differences = np.bincount(clusters, differences) / total_weights.clip(1e-300)
        return np.asarray(values[first_rows] + mean_differences)

    X = np.array([compute_means(column) for column in rows.X.T]).T
    for column in data.category_frequencies:
        X[:, column] = rows.X[first_rows, column]
    weights = total_weights / (1 + (sizes - 1) * correlation)  # Kish's design effect
    observed = compute_means(data.observed)
    return replace(
        data,
        sample=RowBatch(X, data.loss.transform_targets(observed), weights / weights.mean()),
        observed=observed,
        replicate_values=data.observed[first_rows],
        folds=Folds.create_empty(len(first_rows)),
        row_count=data.row_count - len(clusters) + len(first_rows),
        total_weight=data.total_weight if data.source else len(first_rows),
    )
