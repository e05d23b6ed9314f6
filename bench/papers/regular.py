"""Section 4.1 of the thesis: the regular combination technique."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from figures import create_panels, draw_curves, save_figure
from protocol import (
    Study,
    clone_with_regularization,
    create_thesis_adaptive,
    create_thesis_regular,
    score_model,
    score_split,
    score_tuned_model,
    tune_regularization,
)
from sklearn.base import clone
from sklearn.dummy import DummyRegressor

from reporting import Row
from sgct import AdaptiveCombinationRegressor, CombinationRegressor, datasets, plot
from timing import time_call

OPTICOM_SETTINGS = {
    "none": {},
    "Garcke, tuned": {"opticom": "garcke", "opticom_regularization": "auto"},
    "Garcke": {"opticom": "garcke"},
    "least squares": {"opticom": "least_squares"},
    "error based": {"opticom": "error"},
}


def compare_full_grids(study: Study) -> Iterator[Row]:
    """Compare full and sparse grids (figs. 4.1 to 4.3)."""
    sparse_model = create_thesis_regular(3, regularization=0)
    sparse_model.fit(*datasets.oscillatory(2).sample(200))
    save_figure(plot.scheme(sparse_model), study.output_directory / "regular_scheme.png")
    save_figure(plot.components(sparse_model), study.output_directory / "regular_components.png")
    for create_function in (datasets.oscillatory, datasets.polynomial):
        for dimension in range(2, 6):
            splits = study.sample_splits(create_function(dimension), 200)
            sparse = score_model(sparse_model, splits)
            full = score_model(create_thesis_regular(3, min_level=3, regularization=0), splits)
            yield {
                "function": f"{create_function.__name__}, d = {dimension}",
                "sparse points": sparse.point_count,
                "full points": full.point_count,
                "time, full ÷ sparse": full.seconds / sparse.seconds,
                "sparse MSE": sparse.mse,
                "full MSE": full.mse,
                "defaults MSE": score_model(CombinationRegressor(), splits).mse,
            }


def compare_time_and_error(study: Study) -> Iterator[Row]:
    """Measure the test MSE against the fit time on ExpVar (fig. 4.4)."""
    axes = create_panels(3)
    for ax, (dimension, max_level) in zip(axes, [(2, 5), (3, 5), (5, 3)], strict=True):
        splits = study.sample_splits(datasets.expvar(dimension), 1_000)
        row, curves = {"d": dimension}, {}
        for name in ("sparse", "full"):
            scores = []
            for level in range(2, max_level + 1):
                min_level = level if name == "full" else 1
                model = create_thesis_regular(level, min_level=min_level, regularization=0)
                scores.append(score_model(model, splits))
            curves[name] = [score.seconds for score in scores], [score.mse for score in scores]
            best = min(scores)
            row |= {f"{name}: best MSE": best.mse, f"{name}: its ms": 1e3 * best.seconds}
        draw_curves(ax, f"d = {dimension}", "seconds", curves)
        default = score_model(CombinationRegressor(), splits)
        yield row | {"defaults MSE": default.mse, "defaults ms": 1e3 * default.seconds}
    save_figure(axes, study.output_directory / "time_and_error.png")


def compare_penalties(study: Study) -> Iterator[Row]:
    """Vary lambda with the penalty matrices I and C (fig. 4.5)."""
    functions = [datasets.discontinuous(2, 4, 0.9), datasets.gaussian(2, 5, 0.5)]
    regularizations = np.logspace(-9, -1, 17)
    axes = create_panels(2)
    for ax, function in zip(axes, functions, strict=True):
        splits = study.sample_splits(function, 1_000)
        row, curves, median_seconds = {"function": function.name}, {}, {}
        for name, penalty in {"I": "identity", "C": "gradient"}.items():
            models = [
                create_thesis_regular(5, penalty=penalty, regularization=regularization)
                for regularization in regularizations
            ]
            errors, _, seconds = np.transpose([score_model(model, splits) for model in models])
            curves[name] = regularizations, errors
            median_seconds[name] = np.median(seconds)
            row[f"{name}: best lambda"] = regularizations[errors.argmin()]
            row[f"{name}: MSE"] = errors.min()
        draw_curves(ax, function.name, "lambda", curves)
        yield row | {
            "time, C ÷ I": median_seconds["C"] / median_seconds["I"],
            "defaults MSE": score_model(CombinationRegressor(), splits).mse,
        }
    save_figure(axes, study.output_directory / "penalties.png")


def compare_opticom_methods(study: Study) -> Iterator[Row]:
    """Compare the test MSE of the Opticom methods (tables 4.2 to 4.4)."""
    regular_models = create_thesis_regular(3), CombinationRegressor()
    adaptive_models = create_thesis_adaptive(max_points=100), AdaptiveCombinationRegressor()
    for name, function, sample_count, (thesis_model, default_model) in [
        ("4.2: oscillatory", datasets.oscillatory(2, (20, 5)), 200, regular_models),
        ("4.3: polynomial", datasets.polynomial(2, 0.8), 200, regular_models),
        ("4.4: oscillatory, adaptive", datasets.oscillatory(2), 700, adaptive_models),
    ]:
        splits = study.sample_splits(function, sample_count, add_noise=True)
        errors = []
        for split in splits:
            tuned = tune_regularization(thesis_model, split)
            models = [clone(tuned).set_params(**settings) for settings in OPTICOM_SETTINGS.values()]
            errors.append([score_split(model, split).mse for model in models])
        medians = dict(zip(OPTICOM_SETTINGS, np.median(errors, axis=0), strict=True))
        yield {"table": name, **medians, "defaults": score_model(default_model, splits).mse}


def time_opticom_methods(study: Study) -> Iterator[Row]:
    """Time Opticom alone on the training rows, in milliseconds (tables 4.2 to 4.4)."""
    for name, model, dimension, sample_count in [
        ("level 3, d = 2", create_thesis_regular(3), 2, 200),
        ("adaptive, 100 points, d = 2", create_thesis_adaptive(max_points=100), 2, 700),
        ("level 5, d = 5", create_thesis_regular(5), 5, 1_000),
    ]:
        function = datasets.oscillatory(dimension)
        X, y, _, _ = study.sample_splits(function, sample_count, add_noise=True)[0]
        fitted = clone_with_regularization(model, 1e-4).fit(X, y)
        row = {"scheme": name, "grids": len(fitted.levels_)}
        for method in ("garcke", "least_squares", "error"):
            _, seconds = time_call(partial(fitted.optimize_coefficients, X, y, method), 9)
            row[f"`{method}`"] = 1e3 * seconds
        yield row


def compare_opticom_and_regularization(study: Study) -> Iterator[Row]:
    """Compare the test MSE with and without lambda and least-squares Opticom (fig. 4.7)."""
    cases = dict(study.load_table_splits("diabetes", "boston"))
    for function in (datasets.star(7), datasets.oscillatory(7, 20)):
        cases[function.name] = study.sample_splits(function, 400, add_noise=True)
    plain_model = create_thesis_regular(3)
    opticom_model = create_thesis_regular(3, opticom="least_squares")
    for name, splits in cases.items():
        yield {
            "data": name,
            "neither": score_model(clone_with_regularization(plain_model, 0), splits).mse,
            "Opticom": score_model(clone_with_regularization(opticom_model, 0), splits).mse,
            "lambda": score_tuned_model(plain_model, splits).mse,
            "both": score_tuned_model(opticom_model, splits).mse,
            "defaults": score_model(CombinationRegressor(), splits).mse,
            "the mean": score_model(DummyRegressor(), splits).mse,
        }


EXPERIMENTS = {
    "full_grids": compare_full_grids,
    "time_and_error": compare_time_and_error,
    "penalties": compare_penalties,
    "opticom_variants": compare_opticom_methods,
    "opticom_times": time_opticom_methods,
    "opticom_and_lambda": compare_opticom_and_regularization,
}
