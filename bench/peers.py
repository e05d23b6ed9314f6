"""The general-purpose models that sgct is compared with in the same process, each on one thread.

external_peers.py and sparse_grid_peers.py have the peers that need another interpreter.
"""

import warnings
from typing import Any, Self

import lightgbm
import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from table_data import split_indices, split_rows


def create_linear_pipeline(model: Any) -> Pipeline:
    """Return a pipeline that encodes categories, imputes and scales numbers, and fits `model`."""
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    preprocessor = make_column_transformer(
        (one_hot, make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
    )
    return Pipeline([("columns", preprocessor), ("model", model)])


def create_ridge() -> Pipeline:
    return create_linear_pipeline(RidgeCV(alphas=np.logspace(-4, 4, 17)))


def create_default_lightgbm() -> lightgbm.LGBMRegressor:
    return lightgbm.LGBMRegressor(n_jobs=1, verbose=-1)


class TunedLightGBM:
    """LightGBM with the best of four tree shapes and early stopping, then refitted on all rows."""

    # Pairs of num_leaves and feature_fraction.
    TREE_SHAPES = ((8, 1.0), (31, 1.0), (31, 0.8), (127, 0.8))

    def __init__(self, objective: str = "l2", **parameters: Any) -> None:
        self.objective_parameters = {"objective": objective, **parameters}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        validation_split: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Self:
        """Tune and refit the model.

        `validation_split` has the training and the validation indices. By default, a random fifth
        of the rows is the validation set.
        """

        def create_dataset(indices: np.ndarray, reference: Any = None) -> lightgbm.Dataset:
            weights = None if sample_weight is None else sample_weight[indices]
            return lightgbm.Dataset(X.take(indices, axis=0), y[indices], reference, weights)

        train_indices, validation_indices = validation_split or split_indices(len(y), seed=0)
        train_set = create_dataset(train_indices)
        validation_set = create_dataset(validation_indices, reference=train_set)
        trials = []
        for leaf_count, feature_fraction in self.TREE_SHAPES:
            parameters = self.objective_parameters | {
                "num_leaves": leaf_count,
                "feature_fraction": feature_fraction,
                "learning_rate": 0.04,
                "min_data_in_leaf": 10,
                "bagging_fraction": 0.8,
                "bagging_freq": 1,
                "num_threads": 1,
                "verbose": -1,
            }
            callbacks = [lightgbm.early_stopping(60, verbose=False)]
            booster = lightgbm.train(
                parameters, train_set, 3000, [validation_set], callbacks=callbacks
            )
            (loss,) = booster.best_score["valid_0"].values()
            trials.append((loss, booster.best_iteration, parameters))
        _, round_count, best_parameters = min(trials, key=lambda trial: trial[0])
        full_set = lightgbm.Dataset(X, y, weight=sample_weight)
        self.booster_ = lightgbm.train(best_parameters, full_set, int(1.1 * round_count))
        return self

    def predict(self, X: Any) -> Any:
        return self.booster_.predict(X, num_threads=1)


class ConformalLightGBM(TunedLightGBM):
    """Tuned LightGBM with split-conformal intervals, calibrated on a fifth of the rows."""

    def fit(self, X: Any, y: Any) -> Self:
        X_train, y_train, X_calibration, y_calibration = split_rows(X, y, seed=1)
        super().fit(X_train, y_train)
        self.sorted_errors_ = np.sort(np.abs(y_calibration - self.predict(X_calibration)))
        return self

    def predict_interval(self, X: Any, coverage: float) -> Any:
        rank = int(np.ceil(coverage * (len(self.sorted_errors_) + 1)))
        half_width = self.sorted_errors_[rank - 1]
        return self.predict(X)[:, None] + half_width * np.array([-1, 1])


class GaussianProcess:
    """scikit-learn's Gaussian process with one length scale per input and a noise term.

    The kernel is Matérn 5/2 or, if `try_rbf` is set and its marginal likelihood is higher, RBF.
    """

    def __init__(self, try_rbf: bool = True) -> None:
        self.try_rbf = try_rbf

    def fit(self, X: Any, y: Any) -> Self:
        length_scales, length_scale_bounds = np.ones(X.shape[1]), (1e-2, 1e3)
        base_kernels = [Matern(length_scales, length_scale_bounds, nu=2.5)]
        if self.try_rbf:
            base_kernels.append(RBF(length_scales, length_scale_bounds))
        candidates = []
        for base_kernel in base_kernels:
            kernel = ConstantKernel() * base_kernel + WhiteKernel(1e-2, (1e-10, 1.0))
            regressor = GaussianProcessRegressor(kernel, normalize_y=True)
            # On noise-free data the noise term converges to its bound, and scikit-learn warns.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                candidates.append(make_pipeline(MinMaxScaler(), regressor).fit(X, y))
        self.model_ = max(candidates, key=lambda model: model[-1].log_marginal_likelihood_value_)
        return self

    def predict(self, X: Any) -> Any:
        return self.model_.predict(X)


class PCAGaussianProcess:
    """One Gaussian process for each of the 20 leading principal components of the targets."""

    def fit(self, X: Any, y: Any) -> Self:
        self.pca_ = PCA(20, svd_solver="full")
        components = self.pca_.fit_transform(y)
        self.models_ = [GaussianProcess(try_rbf=False).fit(X, column) for column in components.T]
        return self

    def predict(self, X: Any) -> Any:
        components = np.column_stack([model.predict(X) for model in self.models_])
        return self.pca_.inverse_transform(components)
