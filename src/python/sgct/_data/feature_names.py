"""Read column names, resolve references to columns, and check X against the fitted columns.

The errors and warnings of `check_columns` are those of scikit-learn's `validate_data`. That
function is not used because it nearly doubles the time to predict one row of a pandas frame, and
rejects the duplicate column names that pandas allows.

Here, *names* are column names that are all strings, which scikit-learn calls feature names.
*Labels* are non-string column names converted with `str`; only their order is checked.
"""

import warnings
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np

from sgct._data.source_factory import get_header
from sgct._data.table import ColumnType, ExpectedColumnTypes, get_column_names

_MAX_LISTED_NAMES = 5  # per list in an error message


def check_columns(
    X: Any,
    fitted_names: list[str] | None,
    fitted_labels: list[str] | None,
    column_count: int,
    estimator_name: str,
) -> None:
    """Raise ValueError if the names, order or number of the columns of X differ from the fit.

    Warn if only one of X and the training data has feature names. `fitted_names` and
    `fitted_labels` are the result of `get_names_or_labels` for the training data.
    """
    # Fast path: a plain array with `column_count` columns has no names to compare.
    if fitted_names is None and type(X) is np.ndarray and X.shape[1:] == (column_count,):
        return
    names, labels = get_names_or_labels(X)
    if fitted_names is None:
        if labels and fitted_labels and _is_reordered(labels, fitted_labels):
            raise ValueError("The columns of X must be in the same order as they were in fit.")
        if names is not None:
            warnings.warn(
                f"X has feature names, but {estimator_name} was fitted without feature names",
                stacklevel=2,
            )
    elif names is None:
        warnings.warn(
            f"X does not have valid feature names, but {estimator_name} was fitted with "
            "feature names",
            stacklevel=2,
        )
    elif names != fitted_names:
        raise ValueError(_format_name_mismatch(set(fitted_names), set(names)))

    shape = _get_shape(get_header(X))
    if len(shape) == 2 and shape[1] != column_count:  # `read_table` rejects X unless it is 2-D
        raise ValueError(
            f"X has {shape[1]} features, but {estimator_name} is expecting {column_count} "
            "features as input."
        )


def get_names_or_labels(X: Any) -> tuple[list[str] | None, list[str] | None]:
    """Return `(names, None)` if the column names of X are strings, otherwise `(None, labels)`.

    `labels` are the non-string names converted with `str`. Both are None unless X is a data frame.
    Raise TypeError if X has both string and non-string names.
    """
    column_names = get_column_names(get_header(X))
    if not column_names:
        return None, None
    name_types = set(map(type, column_names))
    string_type_count = sum(issubclass(name_type, str) for name_type in name_types)
    if 0 < string_type_count < len(name_types):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but the "
            f"names of X have the types {sorted(name_type.__name__ for name_type in name_types)}. "
            "Convert them all, for example with X.columns = X.columns.astype(str)."
        )
    strings = list(map(str, column_names))
    return (strings, None) if string_type_count else (None, strings)


def get_target_names(y: Any) -> list[str] | None:
    """Return the column names of a frame or the name of a series, if all are non-empty strings."""
    header = get_header(y)
    names = get_column_names(header) or [getattr(header, "name", None)]
    return list(names) if all(name and isinstance(name, str) for name in names) else None


def get_expected_column_types(X: Any, categorical_features: Any) -> ExpectedColumnTypes:
    """Return "category" for each column of X in `categorical_features`, and None for the others.

    `categorical_features` is a list of names or indices, or a boolean mask. None and "from_dtype"
    select no column.
    """
    shape = _get_shape(get_header(X))
    if categorical_features is None or isinstance(categorical_features, str) or len(shape) != 2:
        return None
    column_count = shape[1]
    entries = np.asarray(categorical_features).tolist()
    names = get_names_or_labels(X)[0] or []
    if entries and all(isinstance(entry, bool) for entry in entries):
        if len(entries) != column_count:
            raise ValueError(
                f"categorical_features has {len(entries)} booleans, but X has {column_count} "
                "columns."
            )
        entries = np.flatnonzero(entries).tolist()
    column_types: list[ColumnType | None] = [None] * column_count
    for entry in entries:
        index = get_column_index(entry, names, column_count, "categorical_features")
        column_types[index] = "category"
    return tuple(column_types)


def get_column_index(column: Any, names: list[str], column_count: int, argument_name: str) -> int:
    """Return the index of `column`, a name or an index. Errors refer to `argument_name`."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, Integral) and 0 <= int(column) < column_count:
        return int(column)
    raise ValueError(
        f"{argument_name} has {column!r}, which is neither a column name nor an index below "
        f"{column_count}."
    )


def _is_reordered(labels: list[str], fitted_labels: list[str]) -> bool:
    return labels != fitted_labels and sorted(labels) == sorted(fitted_labels)


def _get_shape(X: Any) -> tuple[int, ...]:
    """Return the shape of X. For a list, return the shape of `X[:1]`, which is cheap to convert."""
    if not hasattr(X, "shape"):
        X = np.asarray(X[:1] if isinstance(X, list) else X, dtype=object)
    return tuple(X.shape)


def _format_name_mismatch(fitted_names: set[str], names: set[str]) -> str:
    """Return the error message for `names` that are unexpected, missing or reordered."""
    unexpected_list = _format_name_list("Feature names unseen at fit time:", names - fitted_names)
    missing_list = _format_name_list(
        "Feature names seen at fit time, yet now missing:", fitted_names - names
    )
    details = unexpected_list + missing_list
    return "The feature names should match those that were passed during fit.\n" + (
        details or "Feature names must be in the same order as they were in fit.\n"
    )


def _format_name_list(title: str, names: Collection[str]) -> str:
    """Return `title` followed by a truncated bullet list of `names`, or "" if there are none."""
    if not names:
        return ""
    listed_names = sorted(names)
    if len(listed_names) > _MAX_LISTED_NAMES:
        listed_names[_MAX_LISTED_NAMES:] = ["..."]
    return f"{title}\n" + "".join(f"- {name}\n" for name in listed_names)
