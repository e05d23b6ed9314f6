"""Memory measurement through /proc. Linux only."""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple


class FitMemory(NamedTuple):
    """The peak resident memory of a process during a fit, and its increase due to the fit."""

    peak_megabytes: float
    added_megabytes: float


def read_status_megabytes(field: str) -> float:
    """Return `field` of /proc/self/status, such as "VmHWM" or "RssAnon", in MB."""
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def measure_fit_memory(model: Any, X: Any, y: Any) -> FitMemory:
    """Fit a copy of `model` in a new process and return its memory use.

    The current process would reuse memory that earlier fits freed.
    """
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as executor:
        return executor.submit(_measure_in_current_process, model, X, y).result()


def _measure_in_current_process(model: Any, X: Any, y: Any) -> FitMemory:
    # Reset VmHWM, which includes the peak of unpickling the arguments.
    Path("/proc/self/clear_refs").write_text("5")
    initial_megabytes = read_status_megabytes("VmHWM")
    model.fit(X, y)
    peak_megabytes = read_status_megabytes("VmHWM")
    return FitMemory(peak_megabytes, peak_megabytes - initial_megabytes)
