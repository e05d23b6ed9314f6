"""Execute the Python snippets of each documentation page, in order, as one script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[1]
SNIPPET_PATTERN = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SCRIPTS_BY_PAGE = {
    path.name: "\n".join(snippets)
    for path in [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
    if (snippets := SNIPPET_PATTERN.findall(path.read_text(encoding="utf-8")))
}


def test_extracts_snippets_from_readme_and_index():
    assert {"README.md", "index.md"} <= SCRIPTS_BY_PAGE.keys()


@pytest.mark.parametrize("page", SCRIPTS_BY_PAGE)
def test_snippets_execute_without_error(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    (tmp_path / "snippets.py").write_text(SCRIPTS_BY_PAGE[page], encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "snippets.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
