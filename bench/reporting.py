"""Print benchmark results as Markdown tables."""

import re
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np

# One row of a result table, by column header.
type Row = dict[str, Any]

# The lower limit of an error ratio in a geometric mean over tables, so that one noise-free table
# cannot dominate the mean.
MIN_ERROR_RATIO = 0.5


def print_table(rows: Iterable[Row], summarize: bool = False, min_ratio: float = 0) -> None:
    """Print each of `rows` as soon as it is available. The keys of the first row are the header.

    `summarize` appends statistics of the ratios ("÷" or "speed-up" in the header) and coverages,
    and the sums of the seconds. In a geometric mean, error ratios are clipped to at least
    `min_ratio`. The header of a time ratio must start with "Time".
    """
    printed_rows: list[Row] = []
    for row in rows:
        if not printed_rows:
            _print_row(row.keys())
            _print_row(["---"] * len(row))
        printed_rows.append(row)
        _print_row(row.get(header, "") for header in printed_rows[0])
    if summarize and printed_rows:
        _print_summary(printed_rows, min_ratio)
    print()


def _print_summary(rows: list[Row], min_ratio: float) -> None:
    """Print one row per statistic, computed for the columns whose headers match its pattern."""

    def compute_geometric_mean(values: list[float]) -> float:
        return statistics.geometric_mean(np.maximum(values, min_ratio))

    if min_ratio:
        mean_label, mean_pattern = f"geometric mean, none below {min_ratio}", "^(?!Time).*÷"
    else:
        mean_label, mean_pattern = "geometric mean", "÷"
    ratio_or_coverage = "÷|speed-up|[Cc]overage"
    headers = list(rows[0])
    for label, aggregate, header_pattern in [
        (mean_label, compute_geometric_mean, mean_pattern),
        ("mean", statistics.fmean, "[Cc]overage"),
        ("median", statistics.median, ratio_or_coverage),
        ("min", min, ratio_or_coverage),
        ("max", max, ratio_or_coverage),
        ("sum", sum, r"\(s\)"),
    ]:
        summary = {
            header: aggregate([row[header] for row in rows if header in row])
            for header in headers
            if re.search(header_pattern, header)
        }
        if summary:
            _print_row([f"**{label}**", *(summary.get(header, "") for header in headers[1:])])


def _print_row(values: Iterable[object]) -> None:
    print("|", " | ".join(map(_format_value, values)), "|", flush=True)


def _format_value(value: object) -> str:
    """Format a number with three significant digits, or as an integer from 1,000 on."""
    if isinstance(value, float | int | np.number):
        return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return str(value)
