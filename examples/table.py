"""Fit and explain a synthetic table with categories, dates and missing values.

python examples/table.py OUTPUT_DIRECTORY    # for the figures; requires matplotlib and pandas
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from sgct import SparseGridRegressor, plot

parser = argparse.ArgumentParser(description="Explain a synthetic table of rents.")
parser.add_argument("output_directory", type=Path, help="the directory for the figures")
output_directory = parser.parse_args().output_directory
output_directory.mkdir(parents=True, exist_ok=True)


def sample_rents(row_count=3_000):
    """Return flats and their rents from a known formula, which the fitted effects should match."""
    rng = np.random.default_rng(0)
    rent_per_m2 = {"Centre": 19, "Harbour": 15, "Hills": 13, "Suburbs": 10}
    district = rng.choice(list(rent_per_m2), row_count)
    area = rng.uniform(25, 140, row_count)
    year_built = rng.integers(1900, 2021, row_count)
    listing_day = rng.integers(0, 4 * 365, row_count)
    minutes_to_station = rng.uniform(1, 30, row_count)
    rent = (
        area * pd.Series(district).map(rent_per_m2).to_numpy()
        + 350 * ((year_built - 1965) / 60) ** 2  # old and new buildings cost more
        + 300 * np.exp(-minutes_to_station / 6)
        + 0.15 * listing_day
        + rng.normal(0, 0.9 * area)  # the noise is proportional to the area
    )
    flats = {
        "area_m2": area,
        "district": district,
        "built": np.where(rng.random(row_count) < 0.15, np.nan, year_built),
        "minutes_to_station": minutes_to_station,
        "listed": pd.Timestamp("2021-01-01") + pd.to_timedelta(listing_day, "D"),
        "agent": rng.choice(list("ABCDE"), row_count),  # has no effect
    }
    return pd.DataFrame(flats), pd.Series(rent, name="rent")


X, X_test, y, y_test = train_test_split(*sample_rents(), test_size=0.2, random_state=0)
model = SparseGridRegressor().fit(X, y)

low, high = model.predict_interval(X_test, coverage=0.9).T
coverage = np.mean((low <= y_test) & (y_test <= high))
print(f"Synthetic rents: R² on new flats is {model.score(X_test, y_test):.3f}")
print(f"The 90% intervals hold {coverage:.0%} of them\n")
sobol_indices = model.sobol_indices()
print(sobol_indices)

axes_by_name = {
    "effects": plot.main_effects(model, X, y)[0],
    "pair": plot.interactions(model, count=1)[0],
    "intervals": plot.predicted_vs_observed(model, X_test, y_test),
}
for name, ax in axes_by_name.items():
    ax.figure.savefig(output_directory / f"table_{name}.png", dpi=80)
