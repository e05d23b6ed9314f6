// Benchmarks of the Gram assembly and the dense solve of a hierarchical model, on one thread.
#include "core/gram.h"
#include "core/ridge.h"
#include "problem.h"

namespace sgct::bench {
namespace {

enum class Precision : std::uint8_t { kDouble, kSingle };

// Returns the normal equations of all functions of `space` on the random rows.
NormalEquations assemble_equations(const Space& space, Precision precision) {
  const RowBatch rows = get_random_rows(static_cast<Index>(space.transforms().size()));
  Executor executor;
  const Index first_float32 = precision == Precision::kSingle ? 0 : space.size();
  return assemble_normal_equations(space, list_positions(space), 0, first_float32, rows, executor);
}

void bench_sparse_gram(benchmark::State& state) {
  const Space space = create_sparse_grid(state.range(0), state.range(1));
  for (auto _ : state) benchmark::DoNotOptimize(assemble_equations(space, Precision::kDouble));
  report_rate(state, "rows", kRowCount);
}
SGCT_ADD_GRID_ARGS(BENCHMARK(bench_sparse_gram));

void bench_dense_gram(benchmark::State& state, Precision precision) {
  const Space space = create_polynomial_space(state.range(0));
  for (auto _ : state) benchmark::DoNotOptimize(assemble_equations(space, precision));
  const auto size = static_cast<double>(space.size());
  report_rate(state, "FLOP", kRowCount * size * (size + 1));
}
BENCHMARK_CAPTURE(bench_dense_gram, double, Precision::kDouble)
    ->Arg(250)
    ->Arg(1000)
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(bench_dense_gram, single, Precision::kSingle)
    ->Arg(250)
    ->Arg(1000)
    ->Unit(benchmark::kMillisecond);

void bench_dense_solve(benchmark::State& state) {
  const NormalEquations equations =
      assemble_equations(create_polynomial_space(state.range(0)), Precision::kDouble);
  const Vector ridges(state.range(0), 1.0);
  Executor executor;
  for (auto _ : state) {
    RidgeFactor factor(equations.gram.data(), ridges, executor);
    benchmark::DoNotOptimize(factor.solve(equations.rhs.data(), executor));
  }
  const auto size = static_cast<double>(ridges.size());
  report_rate(state, "FLOP", size * size * size / 3);
}
BENCHMARK(bench_dense_solve)->Arg(250)->Arg(1000)->Arg(2000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace sgct::bench
