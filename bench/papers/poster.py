"""The poster's experiments: local refinement, with and without dimension adaptivity."""

from collections.abc import Iterator

import numpy as np
from figures import create_panels, draw_curves, save_figure
from protocol import Study, score_model, score_split
from sklearn.model_selection import KFold

from metrics import compute_mse
from reporting import Row
from sgct import SparseGridRegressor, datasets
from table_data import Split

# The median of five folds varies more between shuffles than between the methods.
SHUFFLE_COUNT = 10
POINT_BUDGETS = [30, 50, 75, 103, 150, 250, 392, 600]
# The poster states no refine_count for local refinement. With 1, seven steps give the grid that is
# closest to the poster's.
REFINE_COUNTS = {"local": 1, "local_dimension": 20}


def create_poster_model(refinement: str, **limits: int) -> SparseGridRegressor:
    """Return a model with the poster's settings. `limits` sets `max_steps` or `max_points`."""
    return SparseGridRegressor(
        level=2,
        regularization=1e-5,
        scaling=(0, 1),
        fit_intercept=False,
        early_stopping=False,
        refinement=refinement,
        refine_count=REFINE_COUNTS[refinement],
        **limits,
    )


def create_folds(X: np.ndarray, y: np.ndarray, seed: int = 0) -> list[Split]:
    return [
        Split(X[train_indices], y[train_indices], X[test_indices], y[test_indices])
        for train_indices, test_indices in KFold(5, shuffle=True, random_state=seed).split(X)
    ]


def cross_validate(model: SparseGridRegressor, folds: list[Split]) -> np.ndarray:
    """Return the medians of the test MSE, the point count and the training MSE over `folds`."""
    results = []
    for fold in folds:
        score = score_split(model, fold)
        training_mse = compute_mse(model.predict(fold.X_train), fold.y_train)
        results.append((score.mse, score.point_count, training_mse))
    return np.median(results, axis=0)


def compare_on_wine(study: Study) -> Iterator[Row]:
    """Measure the median test MSE of five folds on white wine, for several shuffles."""
    if study.data_directory is None:
        return
    X, y = study.load_table("wine_white")
    for name, model, shuffle_count in [
        ("local, 7 steps", create_poster_model("local", max_steps=7), SHUFFLE_COUNT),
        (
            "local and dimension, 4 steps",
            create_poster_model("local_dimension", max_steps=4),
            SHUFFLE_COUNT,
        ),
        ("defaults", SparseGridRegressor(), study.seed_count),
    ]:
        results = [cross_validate(model, create_folds(X, y, seed)) for seed in range(shuffle_count)]
        test_errors, point_counts, training_errors = np.transpose(results)
        yield {
            "refinement": name,
            "points": np.median(point_counts),
            "training MSE": np.median(training_errors),
            "test MSE": np.median(test_errors),
            "shuffles": shuffle_count,
            "first": test_errors[0],
            "min": test_errors.min(),
            "max": test_errors.max(),
        }


def compare_refinements(study: Study) -> Iterator[Row]:
    """Compare both refinements by point budget, with the median test MSE of five folds."""
    table_names = ("wine_white", "concrete") if study.data_directory else ()
    cases = {name: study.load_table(name) for name in table_names}
    cases["friedman1"] = datasets.friedman1().sample(2_000, noise=1)
    axes = create_panels(len(cases))
    for ax, (name, (X, y)) in zip(axes, cases.items(), strict=True):
        folds = create_folds(X, y)
        default_mse = score_model(SparseGridRegressor(), folds).mse
        curves = {}
        for refinement in REFINE_COUNTS:
            models = [
                create_poster_model(refinement, max_points=budget) for budget in POINT_BUDGETS
            ]
            errors = [score_model(model, folds).mse for model in models]
            curves[refinement] = POINT_BUDGETS, errors
            yield {
                "data": name,
                "refinement": f"`{refinement}`",
                **dict(zip(map(str, POINT_BUDGETS), errors, strict=True)),
                "best at": POINT_BUDGETS[np.argmin(errors)],
                "defaults": default_mse,
            }
        draw_curves(ax, name, "points", curves, "linear")
    save_figure(axes, study.output_directory / "refinements.png")


EXPERIMENTS = {"wine": compare_on_wine, "refinements": compare_refinements}
