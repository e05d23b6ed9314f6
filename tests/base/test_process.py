"""Test signals, multiprocessing, threads, copying, console output and errors of every regressor."""

import copy
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV

import sgct

TIMEOUT_SECONDS = 60
posix_only = pytest.mark.skipif(os.name != "posix", reason="requires fork and POSIX signals")

# With these parameters, the fit in `test_sigint_interrupts_fit` would take minutes.
SLOW_PARAMETERS = {
    "SparseGridRegressor": dict(level=3, refinement=None),
    "CombinationRegressor": dict(level=4, opticom=None),
    "AdaptiveCombinationRegressor": dict(
        max_steps=1000, max_points=10**6, indicator="surplus", opticom=None, early_stopping=False
    ),
}


def build_command(script):
    """Return the command line that executes `script` in a new interpreter."""
    return [sys.executable, "-c", textwrap.dedent(script)]


def run_script(script, **subprocess_options):
    """Execute `script` in a new interpreter, assert exit status 0, and return the result."""
    result = subprocess.run(
        build_command(script),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
        **subprocess_options,
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def large_data(truth):
    """Return X and y with enough rows for the core to use several threads."""
    rng = np.random.default_rng(0)
    X = rng.random((40_000, 3))
    return X, truth(X) + rng.normal(0, 0.3, len(X))


@posix_only
def test_sigint_interrupts_fit(estimator):
    script = f"""
        import signal
        import numpy as np
        import sgct

        signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore SIGINT.
        noise = np.random.default_rng(0).random(2_000_000)
        X = np.lib.stride_tricks.sliding_window_view(noise, 30)
        model = sgct.{estimator.__name__}(
            regularization=1e-3, scaling=None, n_jobs=2, **{SLOW_PARAMETERS[estimator.__name__]}
        )
        try:
            print("started", flush=True)
            model.fit(X, X[:, 0])
        except KeyboardInterrupt:
            print("interrupted", [name for name in vars(model) if name.endswith("_")])
    """
    with subprocess.Popen(build_command(script), stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(1.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=20)[0] == "interrupted []\n"
        finally:
            child.kill()


@posix_only
def test_fits_in_parent_and_child_after_fork(fixed_estimator, large_data, tmp_path):
    joblib.dump((fixed_estimator(n_jobs=2), *large_data), tmp_path / "arguments")
    script = """
        import multiprocessing
        import joblib

        model, X, y = joblib.load("arguments")

        def fit_and_predict():
            return model.fit(X, y).predict(X)

        expected = fit_and_predict()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert (pool.apply_async(fit_and_predict).get(timeout=30) == expected).all()
        assert (fit_and_predict() == expected).all()
    """
    run_script(script, cwd=tmp_path)


def test_parallel_grid_search_matches_serial(fixed_estimator, data):
    grid = {"regularization": [1e3, 1e-4]}
    parallel, serial = (
        GridSearchCV(fixed_estimator(), grid, cv=2, n_jobs=n_jobs, error_score="raise").fit(*data)
        for n_jobs in (2, 1)
    )
    assert parallel.best_params_ == {"regularization": 1e-4}
    assert parallel.best_score_ == pytest.approx(serial.best_score_, abs=1e-9)


def test_predict_is_thread_safe(fitted, large_data):
    chunks = np.split(large_data[0], 16)
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(fitted.predict, chunks))
    assert_array_equal(actual, [fitted.predict(chunk) for chunk in chunks])


def test_fit_is_thread_safe(estimator, fitted, data, queries):
    with ThreadPoolExecutor(2) as executor:
        for model in executor.map(lambda model: model.fit(*data), [estimator(), estimator()]):
            assert_allclose(model.predict(queries), fitted.predict(queries), atol=1e-9)


def test_untuned_fit_is_independent_of_thread_count(fixed_estimator, large_data):
    X, y = large_data
    serial, parallel = (fixed_estimator(n_jobs=n_jobs).fit(X, y).predict(X) for n_jobs in (1, 2))
    assert_array_equal(serial, parallel)


def test_tuned_fit_is_independent_of_thread_count(estimator, large_data):
    X, y = (array[:5000] for array in large_data)
    serial, parallel = (estimator(n_jobs=n_jobs).fit(X, y).predict(X) for n_jobs in (1, 2))
    assert_array_equal(serial, parallel)


def test_pickle_deepcopy_and_joblib_preserve_predictions(fitted, queries, tmp_path):
    joblib.dump(fitted, tmp_path / "model")
    for duplicate in (
        pickle.loads(pickle.dumps(fitted)),
        copy.deepcopy(fitted),
        joblib.load(tmp_path / "model", mmap_mode="r"),
    ):
        assert_array_equal(duplicate.predict(queries), fitted.predict(queries))


def test_baseline_instruction_set_gives_same_predictions(fitted, queries, tmp_path):
    joblib.dump((fitted, queries), tmp_path / "arguments")
    script = """
        import joblib

        model, X = joblib.load("arguments")
        joblib.dump(model.predict(X), "predictions")
    """
    run_script(script, cwd=tmp_path, env=os.environ | {"SGCT_INSTRUCTIONS": "baseline"})
    assert_allclose(joblib.load(tmp_path / "predictions"), fitted.predict(queries), atol=1e-10)


@pytest.mark.filterwarnings("error")
def test_default_fit_produces_no_output_or_files(estimator, data, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    estimator().fit(*data).predict(data[0])
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_verbose_writes_one_progress_bar_to_stderr(estimator, fitted, data, queries, capsys):
    model = estimator(verbose=True).fit(*data)
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert stderr.startswith("\r")
    assert stderr.count("\n") <= 1
    assert "points" in stderr
    assert_array_equal(model.predict(queries), fitted.predict(queries))


def test_expired_max_time_returns_best_model_so_far(estimator, fitted, data, queries, truth):
    model = estimator(max_time=1e-9).fit(*data)
    assert len(model.history_) < len(fitted.history_)
    assert model.stop_reason_ == "max_time"
    linear_r2 = LinearRegression().fit(*data).score(queries, truth(queries))
    assert model.score(queries, truth(queries)) > 0.9 * linear_r2


def test_unreached_max_time_does_not_change_predictions(estimator, fitted, data, queries):
    model = estimator(max_time=1e6).fit(*data)
    assert_array_equal(model.predict(queries), fitted.predict(queries))


def assert_fit_rejects_infinity(model):
    X = pd.DataFrame({"a": [0, 1, 2], "b": [0, 1, np.inf]})
    with pytest.raises(ValueError, match="'b'"):
        model.fit(X, [0, 1, 2])


def test_failed_fit_leaves_new_model_unfitted(estimator):
    model = estimator()
    assert_fit_rejects_infinity(model)
    assert vars(model) == vars(estimator())
    with pytest.raises(NotFittedError):
        model.predict([[0, 0]])


def test_failed_fit_leaves_fitted_model_unchanged(fitted, queries):
    model = copy.deepcopy(fitted)
    assert_fit_rejects_infinity(model)
    assert vars(model).keys() == vars(fitted).keys()
    assert_array_equal(model.predict(queries), fitted.predict(queries))


INVALID_PARAMETERS = {
    "regularization": [-1, np.nan, np.inf, "large"],
    "boundary": ["periodic", None],
    "scaling": ["minmax", (1, 0), (0.5, 0.5), (0, 2), (0, 0.5, 1)],
    "fit_intercept": ["yes"],
    "extrapolation": ["quadratic"],
    "n_jobs": [0, 1.5],
    "verbose": ["loud"],
    "max_time": [-1, np.nan],
    "random_state": ["seed", -1],
    "level": [0, 2.5, "deep"],
    "min_level": [0],
    "penalty": ["laplace"],
    "opticom": ["best"],
    "opticom_regularization": [-1],
    "margin": [-0.1, 1.5],
    "tol": [-1],
    "indicator": ["volume"],
    "max_points": [0, 10.5],
    "max_steps": [-1],
    "early_stopping": ["yes"],
    "refinement": ["global"],
    "refine_count": [0],
}


def test_error_names_invalid_parameter(estimator, data, subtests):
    for name in sorted(INVALID_PARAMETERS.keys() & estimator().get_params().keys()):
        for value in INVALID_PARAMETERS[name]:
            with (
                subtests.test(f"{name}={value}"),
                pytest.raises((ValueError, TypeError), match=name),
            ):
                estimator(**{name: value}).fit(*data)


@pytest.mark.parametrize(
    ("model", "parameter_name"),
    [
        (sgct.SparseGridRegressor(boundary="zero"), "boundary"),
        (sgct.CombinationRegressor(level=2, min_level=3), "min_level"),
    ],
)
def test_error_names_conflicting_parameter(model, parameter_name, data):
    with pytest.raises(ValueError, match=parameter_name):
        model.fit(*data)
