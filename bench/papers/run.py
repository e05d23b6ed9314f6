"""Reproduce chapter 4 of the thesis and the poster's experiments: print tables and draw figures.

    python bench/papers/run.py DATA_DIRECTORY --out OUTPUT_DIRECTORY

DATA_DIRECTORY contains boston, california, concrete, diabetes and wine_white as NAME.csv.gz, with
the target in the last column. Without DATA_DIRECTORY, the cases that require a table are skipped.
"""

import io
import re
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))

import adaptive
import comparison
import poster
import regular
from protocol import Study

from cli import create_parser, limit_threads
from reporting import print_table

# An experiment takes a Study, saves its figures and yields the rows of its table. Its key is the
# value for --only and the marker in the Markdown page, and its docstring is the printed heading.
EXPERIMENTS = (
    regular.EXPERIMENTS | adaptive.EXPERIMENTS | comparison.EXPERIMENTS | poster.EXPERIMENTS
)


def replace_table(page: Path, name: str, table: str) -> None:
    """Replace the Markdown table after the line `<!-- name -->` in the file `page` with `table`."""
    marker = f"<!-- {name} -->\n\n"
    text, match_count = re.subn(rf"{marker}(\|.*\n)*", lambda _: marker + table, page.read_text())
    if not match_count:
        raise SystemExit(f"{page} has no line {marker.strip()}")
    page.write_text(text)


def main() -> None:
    parser = create_parser(__doc__, EXPERIMENTS, case_option="--only")
    parser.add_argument("data_directory", nargs="?", type=Path, metavar="DATA_DIRECTORY")
    parser.add_argument("--out", type=Path, required=True, help="the directory for the figures")
    parser.add_argument("--seeds", type=int, default=5, help="samples or splits per case")
    parser.add_argument("--page", type=Path, help="a Markdown page whose tables to replace")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error(f"--seeds must be at least 1, got {options.seeds}")
    if options.data_directory and not options.data_directory.is_dir():
        parser.error(f"DATA_DIRECTORY {options.data_directory} is not a directory")
    limit_threads()
    options.out.mkdir(parents=True, exist_ok=True)
    study = Study(options.data_directory, options.out, options.seeds)
    for name in options.only:
        start = time.process_time()
        rows = list(EXPERIMENTS[name](study))
        if not rows:
            print(f"{name}: skipped, because it requires DATA_DIRECTORY", file=sys.stderr)
            continue
        with redirect_stdout(io.StringIO()) as output:
            print_table(rows)
        table = output.getvalue().rstrip() + "\n"
        print(f"## {EXPERIMENTS[name].__doc__.removesuffix('.')}\n\n{table}", flush=True)
        print(f"{name}: {time.process_time() - start:.1f} s of CPU time", file=sys.stderr)
        if options.page:
            replace_table(options.page, name, table)
    print(f"Total: {time.process_time():.0f} s of CPU time", file=sys.stderr)


if __name__ == "__main__":
    main()
