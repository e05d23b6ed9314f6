"""The top-level module."""

import subprocess
import sys


def test_help_does_not_need_matplotlib():
    script = "import sys; sys.modules['matplotlib'] = None; import sgct; help(sgct)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"SparseGridRegressor" in result.stdout
