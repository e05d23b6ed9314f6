# What .ci/run and .ci/extended share. Both need Linux and GCC.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The tests that the slower builds run.
threaded_tests=(tests/base/test_process.py tests/self_tuning/test_{self_tuning,lattice}.py)
kernel_tests=(tests/{combination,hierarchical,io,model} tests/training/test_adaptive_basis.py)
numerical_tests=(
  "${kernel_tests[@]}" tests/preprocessing tests/data/test_arrays.py tests/inspection/test_sobol.py
  tests/training/test_intervals.py tests/self_tuning/test_{lattice,gaussian_process,self_tuning}.py
)

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# build_sanitized PYTHON SANITIZERS: the package with an instrumented baseline module.
build_sanitized() {
  CXXFLAGS="-O1 -g1 -fsanitize=$2 -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS" \
    "$1" -m pip install -q --no-deps --target "$scratch/sanitized" . \
    -C cmake.build-type=None -C install.strip=false \
    -C cmake.define.SGCT_LEVELS=baseline -C cmake.define.SGCT_WERROR=OFF
}

# test_sanitized PYTHON RUNTIME ARGUMENT...: pytest on that package. The runtime must load first,
# and find libstdc++ to intercept exceptions. Capturing descriptors would swallow its report.
test_sanitized() {
  LD_PRELOAD="$(g++ -print-file-name="$2") $(g++ -print-file-name=libstdc++.so)" \
    PYTHONPATH="$scratch/sanitized" "$1" -m pytest -q --capture=sys "${@:3}"
}

# run_example REQUIREMENT: installs it alone, and runs the example outside the checkout.
run_example() {
  python3 -m venv "$scratch/user"
  "$scratch/user/bin/pip" install -q "$1"
  cp examples/diabetes.py "$scratch"
  (cd "$scratch" && user/bin/python diabetes.py)
}
