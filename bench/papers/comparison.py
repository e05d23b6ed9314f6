"""Section 4.3 of the thesis: the comparison with scikit-learn's regressors."""

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from typing import Any

from figures import create_panels, draw_curves, save_figure, select_axis_scale
from protocol import (
    Study,
    create_thesis_adaptive,
    create_thesis_regular,
    score_model,
    score_tuned_model,
)
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    PolynomialFeatures,
    QuantileTransformer,
    StandardScaler,
)

from reporting import Row
from sgct import AdaptiveCombinationRegressor, CombinationRegressor, SparseGridRegressor, datasets
from table_data import Split


def compute_peer_errors(splits: Sequence[Split], point_count: float) -> dict[str, float]:
    """Return the test MSE of a neural network and a polynomial, as in the thesis and tuned.

    The polynomials have at most 1.25 times `point_count` coefficients.
    """
    row_count, column_count = splits[0].X_train.shape

    def is_within_budget(degree: int) -> bool:
        return math.comb(column_count + degree, degree) <= 1.25 * point_count

    def compute_polynomial_mse(scaler: Any, degree: int) -> float:
        features = PolynomialFeatures(degree, include_bias=False)
        return score_model(make_pipeline(scaler, features, LinearRegression()), splits).mse

    degrees = list(takewhile(is_within_budget, count(1)))
    # The quantile transform keeps outlying rows from destabilizing a polynomial of high degree.
    scalers = MinMaxScaler(), StandardScaler(), QuantileTransformer(n_quantiles=50, random_state=0)
    polynomial_errors = [
        [compute_polynomial_mse(scaler, degree) for degree in degrees] for scaler in scalers
    ]

    network = MLPRegressor(max_iter=500, random_state=0)
    # L-BFGS converges better than Adam on few rows.
    solver = "lbfgs" if row_count < 2_000 else "adam"
    tuned_network = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), clone(network).set_params(solver=solver)),
        transformer=StandardScaler(),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return {
            "network": score_model(make_pipeline(MinMaxScaler(), network), splits).mse,
            "network, tuned": score_model(tuned_network, splits).mse,
            "polynomial": polynomial_errors[0][-1],
            "polynomial, tuned": min(map(min, polynomial_errors)),
        }


def compare_regular_with_peers(study: Study) -> Iterator[Row]:
    """Compare the test MSE of the regular technique and scikit-learn's regressors (fig. 4.20)."""
    sample_counts = [100, 300, 1_000]
    cases = [(datasets.polynomial(2), 5), (datasets.discontinuous(2), 4)]
    axes = create_panels(2)
    for ax, (function, level) in zip(axes, cases, strict=True):
        results = []
        for sample_count in sample_counts:
            splits = study.sample_splits(function, sample_count)
            plain = score_tuned_model(create_thesis_regular(level), splits)
            opticom = score_tuned_model(
                create_thesis_regular(level, opticom="least_squares"), splits
            )
            errors = {
                "linear": score_model(LinearRegression(), splits).mse,
                **compute_peer_errors(splits, plain.point_count),
                "thesis": plain.mse,
                "thesis, Opticom": opticom.mse,
                "defaults": score_model(CombinationRegressor(), splits).mse,
            }
            results.append(errors)
            yield {"function": function.name, "samples": sample_count, **errors}
        curves = {
            name: (sample_counts, [errors[name] for errors in results]) for name in results[0]
        }
        draw_curves(ax, function.name, "samples", curves)
        ax.set_ylim(1e-6, 1)  # the error of an exact polynomial would compress the other curves
    axes[0].get_legend().remove()
    axes[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    save_figure(axes, study.output_directory / "rows_and_peers.png")


def compare_adaptive_with_peers(study: Study) -> Iterator[Row]:
    """Compare the test MSE of the adaptive technique and scikit-learn's regressors (fig. 4.21)."""
    functions = [datasets.gaussian(4), datasets.discontinuous(4), datasets.polynomial(4)]
    cases = {function.name: study.sample_splits(function, 400) for function in functions}
    cases |= study.load_table_splits("california")
    # Table 4.7: the regular level and Opticom, then the adaptive margin, max_points and Opticom.
    settings = {
        "gaussian": (5, "least_squares", 0.7, 300, "least_squares"),
        "discontinuous": (5, "least_squares", 0.8, 400, "least_squares"),
        "polynomial": (5, "least_squares", 0.7, 400, "least_squares"),
        "california": (3, None, 0.7, 400, "error"),
    }
    axes = create_panels(len(cases))
    results = {}
    for ax, (name, splits) in zip(axes, cases.items(), strict=True):
        level, regular_opticom, margin, max_points, adaptive_opticom = settings[name]
        regular_model = create_thesis_regular(level, opticom=regular_opticom)
        adaptive_model = create_thesis_adaptive(
            margin=margin, max_points=max_points, opticom=adaptive_opticom
        )
        limited_default_model = AdaptiveCombinationRegressor(max_points=max_points)
        errors = {
            **compute_peer_errors(splits, max_points),
            "thesis, regular": score_tuned_model(regular_model, splits).mse,
            "thesis, adaptive": score_tuned_model(adaptive_model, splits).mse,
            "defaults, same points": score_model(limited_default_model, splits).mse,
            "defaults": score_model(AdaptiveCombinationRegressor(), splits).mse,
            "SparseGridRegressor": score_model(SparseGridRegressor(), splits).mse,
        }
        results[name] = errors
        ax.scatter(errors.values(), list(errors), c=["C7"] * 4 + ["C0"] * 2 + ["C1"] * 3, zorder=2)
        ax.set(title=name, xlabel="test MSE", xscale=select_axis_scale(errors.values()))
        ax.invert_yaxis()
        ax.minorticks_off()
        ax.grid(axis="y", color="0.9")
        ax.label_outer()
    save_figure(axes, study.output_directory / "peers.png")
    for method in results["gaussian"]:
        yield {"method": method} | {name: errors[method] for name, errors in results.items()}


EXPERIMENTS = {"rows_and_peers": compare_regular_with_peers, "peers": compare_adaptive_with_peers}
