"""Validate, count and encode the class labels of a classifier, which may have any type."""

# Dask leaves many of its functions without annotations or an explicit export.
# mypy: allow-untyped-calls, disable-error-code="attr-defined"

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d
lazy import dask.array as da

from sgct._base.backend import Floats
from sgct._base.size_limits import MAX_CLASSES, check_limit
from sgct._data.scalars import to_category_key
from sgct._data.source import is_dask, materialize

_MIN_RELATIVE_CLASS_WEIGHT = 1e-12  # relative to the largest class weight


def count_labels(y: Any, weights: Any) -> tuple[Any, NDArray[Any], Floats]:
    """Return y as a 1-D collection, its sorted unique labels, and the row count of each label.

    Rows with zero `weights` are not counted, unless y is a Dask collection.
    """
    if is_dask(y):
        labels, row_counts = _count_dask_labels(y)
    else:
        y = y if getattr(y, "ndim", 0) == 1 else column_or_1d(y, warn=True)
        values = np.asarray(y)
        row_weights = np.asarray(materialize(weights))
        # Absent or scalar weights exclude no row. Invalid weights are rejected later, by the fit.
        if row_weights.shape == values.shape and row_weights.any():
            values = values[row_weights != 0]
        labels, row_counts = _count_unique(values)
    labels = _validate_labels(labels)
    order = labels.argsort()
    return y, labels[order], row_counts[order].astype(np.float64)


def encode_labels(y: Any, labels: NDArray[Any]) -> Any:
    """Return the index in `labels` of each entry of y, or -1 if absent. Lazy if y is lazy."""
    index_by_key = {to_category_key(label): index for index, label in enumerate(labels)}
    encode = partial(_encode_array, index_by_key, labels.tolist())
    if not is_dask(y):
        return encode(column_or_1d(np.asarray(y)))
    if isinstance(y, da.Array):
        return y.map_blocks(encode, dtype=np.int32, meta=np.empty(0, np.int32))
    return y.map_partitions(_encode_series, encode, meta=(y.name, np.int32))


def compute_class_weights(
    class_weight: Any, labels: NDArray[Any], row_counts: Floats
) -> Floats | None:
    """Return one positive weight per entry of `labels`, or None if `class_weight` is None.

    `class_weight` is "balanced", which weights classes inversely to `row_counts`, or a mapping
    from labels to weights, in which the default is 1.
    """
    if class_weight is None:
        return None
    if class_weight == "balanced":
        return np.asarray(row_counts.sum() / len(row_counts) / row_counts)
    classes = labels.tolist()
    unknown_labels = [label for label in class_weight if label not in classes]
    # As in scikit-learn, extra keys are allowed if every class has a weight.
    if unknown_labels and not all(label in class_weight for label in classes):
        raise ValueError(
            f"class_weight has the key {unknown_labels[0]!r}, which is not a class of y."
        )
    weights = np.array([class_weight.get(label, 1.0) for label in classes], dtype=np.float64)
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError(
            f"class_weight must be finite, non-negative and not all zero; got {class_weight!r}."
        )
    return weights.clip(_MIN_RELATIVE_CLASS_WEIGHT * weights.max())


def _count_dask_labels(y: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the unique labels of a Dask array or series, and the row count of each."""
    if y.ndim != 1:
        raise ValueError(f"y must be a 1-D array or a series of labels, not {y.ndim}-D.")
    if isinstance(y, da.Array):
        labels, row_counts = da.compute(*da.unique(y, return_counts=True))
        return labels, row_counts
    counts = y.value_counts(dropna=False).compute()
    counts = counts[counts > 0]  # a categorical dtype also lists its unused categories
    return np.asarray(counts.index), counts.to_numpy()


def _count_unique(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the unique `values` and their counts. They are sorted unless the dtype is object."""
    if values.dtype != object:
        return np.unique(values, return_counts=True)
    counts = Counter(values.tolist())
    return np.array([*counts], dtype=object), np.array([*counts.values()])


def _validate_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Check that the unique `labels` are valid classes, and infer a dtype for non-text objects."""
    has_missing = not all(map(to_category_key, labels))
    if has_missing or (labels.dtype.kind == "f" and np.isinf(labels).any()):
        raise ValueError("y contains a missing label, NaN or infinity. Drop those rows.")
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        if any(isinstance(label, str) for label in labels):
            raise ValueError("y mixes string and non-string labels. Convert it to one type.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "fc":
        check_classification_targets(labels)  # rejects continuous values
    if len(labels) == 1:
        raise ValueError(
            f"y has only one class, {labels.tolist()[0]!r}. A classifier requires two or more."
        )
    remedy = "Merge rare classes, or use a regressor."
    check_limit("y", len(labels), "classes", MAX_CLASSES, remedy, verb="has")
    return labels


def _encode_array(index_by_key: dict[str, int], labels: list[Any], y: Any) -> NDArray[np.int32]:
    """Return the index in `labels` of each entry of the in-memory y, or -1 if absent.

    An entry without an equal label is looked up by its category key in `index_by_key`, which
    matches labels that a file format converted to another type.
    """
    values = np.asarray(y)
    index_by_label = {label: index for index, label in enumerate(labels)}
    unique_values, _ = _count_unique(values)
    class_indices = [
        index_by_label.get(python_value, index_by_key.get(to_category_key(numpy_value), -1))
        for python_value, numpy_value in zip(unique_values.tolist(), unique_values, strict=True)
    ]
    if values.dtype == object:
        index_by_value = dict(zip(unique_values, class_indices, strict=True))
        return np.fromiter(map(index_by_value.__getitem__, values), np.int32, len(values))
    return np.asarray(np.array(class_indices, dtype=np.int32)[unique_values.searchsorted(values)])


def _encode_series(partition: Any, encode: Callable[[Any], NDArray[np.int32]]) -> Any:
    """Apply `encode` to one partition of a Dask series, keeping its index and name."""
    return type(partition)(encode(partition), index=partition.index, name=partition.name)
