"""Write small models in the current file format, with inputs and their expected outputs.

    python tests/saved/write.py

Run it once when a format version is released, and commit the new directory. Every later release
must load it, so an existing directory is never overwritten.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sgct
from sgct._io.model_file import VERSION


def generate_table(row_count, seed, margin=0.0):
    """Return numbers, a category and missing values. A `margin` extends the training ranges."""
    rng = np.random.default_rng(seed)
    size, load = rng.uniform(-margin, 1 + margin, (2, row_count))
    kind = rng.choice(["steel", "oak", "béton", None, *(["unseen"] if margin else [])], row_count)
    y = np.sin(4 * size) * (1 + (kind == "oak")) + load**2 + rng.normal(0, 0.1, row_count)
    size[rng.random(row_count) < 0.15] = np.nan
    return pd.DataFrame({"size": size, "kind": kind, "load": 500 * load}), y


def fit_models():
    """Return models by name, which together have every estimator and every type of node."""
    X, y = generate_table(200, seed=0)
    X_large, _ = generate_table(1_500, seed=3)
    checkerboard = np.sin(25 * X_large["size"].fillna(0)) * np.sin(X_large["load"] / 20) > 0
    diagonal = X_large["size"].fillna(0.5) + X_large["load"] / 500
    drift = np.convolve(np.random.default_rng(0).normal(size=len(X)), np.ones(4), "same")
    default = partial(sgct.SparseGridRegressor, n_jobs=1)
    return {
        "SparseGridRegressor": default().fit(X, y),
        "CombinationRegressor": sgct.CombinationRegressor(level=3, n_jobs=1).fit(X, y),
        "AdaptiveCombinationRegressor": sgct.AdaptiveCombinationRegressor(
            max_steps=3, n_jobs=1
        ).fit(X, y),
        "hierarchical": default(level=3, refinement=None).fit(X, y),
        "classes": sgct.SparseGridClassifier(max_points=90, n_jobs=1).fit(
            X, np.array(["a", "b", "ç"])[np.digitize(y, [0.5, 1.2])]
        ),
        "target_pca": default().fit(X[:25], np.outer(y[:25], np.linspace(1, 2, 12))),
        "lattices": default(max_points=3_000).fit(X_large, 1.0 * checkerboard),
        "forecast": default(max_points=120).fit(X.assign(load=np.sort(X["load"])), y + drift),
        "projection": default(max_points=200).fit(X_large, np.sin(9 * diagonal)),
        "poisson": default(loss="poisson", max_points=60).fit(X, np.exp(y).round()),
    }


def compute_outputs(model, X):
    """Return everything that `model` computes for X, by name."""
    predict = getattr(model, "predict_proba", model.predict)
    outputs = {"predictions": predict(X), "gradient": model.gradient(X)}
    if model.state_.get_response_model(0).noise is not None:
        outputs["std"] = model.predict(X, return_std=True)[1]
        outputs["interval"] = model.predict_interval(X, coverage=0.9)
    return outputs | {"importances": model.feature_importances_}


def read_inputs(directory):
    return pd.read_csv(directory / "inputs.csv")


def write_examples(directory, models):
    directory.mkdir()
    generate_table(40, seed=1, margin=0.7)[0].round(4).to_csv(directory / "inputs.csv", index=False)
    for name, model in models.items():
        path = directory / f"{name}.sgct"
        model.save(path)
        np.savez(path.with_suffix(".npz"), **compute_outputs(model, read_inputs(directory)))


if __name__ == "__main__":
    write_examples(Path(__file__).with_name(f"format-{VERSION}"), fit_models())
