"""Cross-validate the default estimators and ridge regression on scikit-learn's diabetes table."""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sgct import AdaptiveCombinationRegressor, CombinationRegressor, SparseGridRegressor

X, y = load_diabetes(return_X_y=True)
models = {
    "SparseGridRegressor": SparseGridRegressor(),
    "CombinationRegressor": CombinationRegressor(),
    "AdaptiveCombinationRegressor": AdaptiveCombinationRegressor(),
    "ridge regression": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13))),
    "the mean": DummyRegressor(),
}

print(f"Diabetes, {len(X)} rows and {X.shape[1]} columns: RMSE over five folds")
rmse_by_model = {}
for name, model in models.items():
    predictions = cross_val_predict(model, X, y, cv=KFold(5, shuffle=True, random_state=0))
    rmse_by_model[name] = np.sqrt(np.mean((predictions - y) ** 2))
    print(f"  {name:<30}{rmse_by_model[name]:.1f}")
