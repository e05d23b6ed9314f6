"""Section 4.2 of the thesis: the spatially adaptive combination technique."""

from collections.abc import Iterator

import numpy as np
from figures import create_panels, draw_curves, save_figure
from protocol import Study, create_thesis_adaptive, score_model, score_split, score_tuned_model
from sklearn.dummy import DummyRegressor

from reporting import Row
from sgct import AdaptiveCombinationRegressor, datasets, plot

MARGINS = [0, 0.3, 0.5, 0.7, 0.9, 1]
POINT_BUDGETS = [10, 20, 50, 100, 150, 300, 600, 1_200, 2_500]
# The thesis states no lambda for its curves over the number of points. A small value lets the
# models overfit.
SMALL_REGULARIZATION = 1e-6


def compare_margins(study: Study) -> Iterator[Row]:
    """Compare the test MSE by margin, with at most 90 points (figs. 4.9, 4.10 and 4.12)."""
    axes = create_panels(2)
    for ax, (sharpness, center) in zip(axes, [(15, 0.8), (8, 0.7)], strict=True):
        splits = study.sample_splits(datasets.gaussian(2, sharpness, center), 400, add_noise=True)
        default_mse = score_model(AdaptiveCombinationRegressor(), splits).mse
        curves = {}
        for name, settings, compute_score in [
            ("lambda 0", {"penalty": "identity", "regularization": 0}, score_model),
            ("I", {"penalty": "identity"}, score_tuned_model),
            ("C", {"penalty": "gradient"}, score_tuned_model),
        ]:
            models = [
                create_thesis_adaptive(margin=margin, max_points=90, **settings)
                for margin in MARGINS
            ]
            errors = [compute_score(model, splits).mse for model in models]
            curves[name] = MARGINS, errors
            yield {
                "Gaussian": f"peak at {center}, {name}",
                **dict(zip(map(str, MARGINS), errors, strict=True)),
                "defaults": default_mse,
            }
        draw_curves(ax, f"peak at {center}", "margin", curves, "linear")
    save_figure(axes, study.output_directory / "margins.png")
    X, y = datasets.gaussian(2, 15, 0.8).sample(400)
    model = create_thesis_adaptive(max_points=150, regularization=1e-4).fit(X, y)
    save_figure(plot.scheme(model), study.output_directory / "adaptive_scheme.png")
    save_figure(plot.grid(model, X), study.output_directory / "adaptive_grid.png")


def compare_margins_and_budgets(study: Study) -> Iterator[Row]:
    """Vary the margin and the number of points in five dimensions (fig. 4.13)."""
    splits = study.sample_splits(datasets.gaussian(5, 20, 0.8), 1_000)
    models = {
        f"margin {margin}": create_thesis_adaptive(
            margin=margin, regularization=SMALL_REGULARIZATION
        )
        for margin in MARGINS
    }
    models["defaults"] = AdaptiveCombinationRegressor()
    budgets = POINT_BUDGETS[1:]
    baseline_mse = score_model(DummyRegressor(), splits).mse
    curves = {}
    for name, model in models.items():
        scores = [score_model(model.set_params(max_points=budget), splits) for budget in budgets]
        curves[name] = budgets, [score.mse for score in scores]
        best = min(scores)
        yield {
            "settings": name,
            "best MSE": best.mse,
            "its points": best.point_count,
            f"MSE at {budgets[-1]:,} points": scores[-1].mse,
            "MSE of the mean": baseline_mse,
        }
    (ax,) = create_panels(1)
    draw_curves(ax, "Gaussian, d = 5", "max_points", curves)
    save_figure(ax, study.output_directory / "margins_and_points.png")


def compare_budgets(study: Study) -> Iterator[Row]:
    """Compare the test MSE at each point budget with the best at a smaller one (fig. 4.15)."""
    # The default model gets further budgets, up to one that does not limit it.
    models = {
        "thesis": (
            create_thesis_adaptive(regularization=SMALL_REGULARIZATION, tol=0),
            POINT_BUDGETS,
        ),
        "defaults": (
            AdaptiveCombinationRegressor(),
            [*POINT_BUDGETS, 5_000, 10_000, 20_000, 50_000],
        ),
    }
    axes = create_panels(3)
    for ax, sharpness in zip(axes, (10, 20, 30), strict=True):
        splits = study.sample_splits(datasets.gaussian(2, sharpness, 0.7), 600)
        curves = {}
        for name, (model, budgets) in models.items():
            errors = np.empty((len(budgets), len(splits)))
            for budget_index, budget in enumerate(budgets):
                model.set_params(max_points=budget)
                errors[budget_index] = [score_split(model, split).mse for split in splits]
            median_errors = np.median(errors, axis=1)
            curves[name] = budgets, median_errors
            yield {
                "Gaussian": sharpness,
                "settings": name,
                "best MSE": median_errors.min(),
                "its max_points": budgets[median_errors.argmin()],
                "largest max_points": budgets[-1],
                "MSE there": median_errors[-1],
                "worst ratio": _compute_max_increase(median_errors),
                "worst ratio of any seed": _compute_max_increase(errors),
            }
        draw_curves(ax, f"Gaussian, sharpness {sharpness}", "max_points", curves)
    save_figure(axes, study.output_directory / "points.png")


def _compute_max_increase(errors: np.ndarray) -> float:
    """Return the largest ratio of an entry of `errors` to the minimum before it on axis 0."""
    return float((errors[1:] / np.minimum.accumulate(errors)[:-1]).max())


def compare_regularizations(study: Study) -> Iterator[Row]:
    """Vary lambda on adaptive grids of at most 200 points (fig. 4.17)."""
    cases = dict(study.load_table_splits("boston", "diabetes"))
    for function in (datasets.discontinuous(6, 2, 0.7), datasets.gaussian(6, 3, 0.5)):
        cases[function.name] = study.sample_splits(function, 1_000, add_noise=True)
    regularizations = 10.0 ** np.arange(-14, 0)
    axes = create_panels(len(cases))
    for ax, (name, splits) in zip(axes, cases.items(), strict=True):
        models = [
            create_thesis_adaptive(max_points=200, regularization=regularization)
            for regularization in regularizations
        ]
        errors = np.array([score_model(model, splits).mse for model in models])
        draw_curves(ax, name, "lambda", {"thesis": (regularizations, errors)})
        yield {
            "data": name,
            "best lambda": regularizations[errors.argmin()],
            "its MSE": errors.min(),
            f"MSE at {regularizations[0]:g}": errors[0],
            f"MSE at {regularizations[-1]:g}": errors[-1],
            "defaults": score_model(AdaptiveCombinationRegressor(), splits).mse,
            "the mean": score_model(DummyRegressor(), splits).mse,
        }
    save_figure(axes, study.output_directory / "adaptive_lambda.png")


def measure_opticom_effect(study: Study) -> Iterator[Row]:
    """Measure the test MSE of least-squares Opticom on adaptive grids (tables 4.5 and 4.6)."""
    settings = {
        "diabetes": {"margin": 0.6, "max_points": 400},
        "discontinuous": {"margin": 0.8, "max_points": 50},
        "gaussian": {"margin": 0.6, "max_points": 100},
        "oscillatory": {"margin": 0.5, "max_points": 50},
    }
    cases = dict(study.load_table_splits("diabetes"))
    for function in (datasets.discontinuous(), datasets.gaussian(), datasets.oscillatory()):
        cases[function.name] = study.sample_splits(function, 700, add_noise=True)
    for name, splits in cases.items():
        plain_mse, opticom_mse = (
            score_tuned_model(create_thesis_adaptive(opticom=method, **settings[name]), splits).mse
            for method in (None, "least_squares")
        )
        yield {
            "data": name,
            "without": plain_mse,
            "with": opticom_mse,
            "reduction": f"{1 - opticom_mse / plain_mse:.0%}",
            "defaults": score_model(AdaptiveCombinationRegressor(), splits).mse,
        }


EXPERIMENTS = {
    "margins": compare_margins,
    "margins_and_points": compare_margins_and_budgets,
    "points": compare_budgets,
    "adaptive_lambda": compare_regularizations,
    "adaptive_opticom": measure_opticom_effect,
}
