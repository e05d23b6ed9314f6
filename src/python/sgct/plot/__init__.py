"""Plots of fitted models, with the column names and units of the training data.

Every function takes a fitted estimator, draws on the given axes or else on a new figure, and
returns the axes. Columns are selected by name or by index. `target` selects the target of a
multi-target model, or the class whose probability is plotted if there are more than two classes.

If a date column spans too many weeks or days to resolve the model's weekly or daily cycle, a plot
fixes the weekday or the time of day, and states it in the axis label.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("sgct.plot needs matplotlib: pip install matplotlib") from error

from sgct.plot._diagnostics import history, predicted_vs_observed, validation
from sgct.plot._effects import interactions, main_effects, sobol
from sgct.plot._grids import grid, scheme
from sgct.plot._slices import components, prediction

__all__ = [
    "components",
    "grid",
    "history",
    "interactions",
    "main_effects",
    "predicted_vs_observed",
    "prediction",
    "scheme",
    "sobol",
    "validation",
]
