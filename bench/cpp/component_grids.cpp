// Benchmarks of the stages of the combination technique, on one thread.
#include "core/component_grids.h"

#include "core/expansion.h"
#include "core/integrals.h"
#include "problem.h"

namespace sgct::bench {
namespace {

Space create_scheme(const benchmark::State& state) {
  return create_combination_scheme(state.range(0), state.range(1));
}

void bench_moments(benchmark::State& state) {
  const ComponentGrids grids(create_scheme(state));
  const RowBatch rows = get_random_rows(state.range(0));
  Executor executor;
  for (auto _ : state) benchmark::DoNotOptimize(grids.compute_moments(rows, executor));
  report_rate(state, "rows", kRowCount);
}
SGCT_ADD_GRID_ARGS(BENCHMARK(bench_moments));

// The solve assembles the gradient penalty C, so the cost of C is the difference between the cases.
void bench_grid_solve(benchmark::State& state, Penalty penalty) {
  const ComponentGrids grids(create_scheme(state));
  Executor executor;
  const Vector moments = grids.compute_moments(get_random_rows(state.range(0)), executor);
  for (auto _ : state) benchmark::DoNotOptimize(grids.solve(moments, penalty, 1, false, executor));
  report_rate(state, "unknowns", static_cast<double>(grids.space().size()));
}
SGCT_ADD_GRID_ARGS(BENCHMARK_CAPTURE(bench_grid_solve, identity, Penalty::kIdentity));
SGCT_ADD_GRID_ARGS(BENCHMARK_CAPTURE(bench_grid_solve, gradient, Penalty::kGradient));

// The gradient penalty between all pairs of grids, which Opticom requires.
void bench_gradient_products(benchmark::State& state) {
  const Space space = create_scheme(state);
  const Vector coefficients(space.size(), 1.0);
  Executor executor;
  for (auto _ : state) {
    benchmark::DoNotOptimize(compute_gradient_products(space, coefficients, executor));
  }
}
SGCT_ADD_GRID_ARGS(BENCHMARK(bench_gradient_products));

// Expansion evaluates both nodal and hierarchical spaces.
void bench_prediction(benchmark::State& state, Space (*create_space)(Index, Index)) {
  const Space space = create_space(state.range(0), state.range(1));
  const Expansion expansion(space, list_positions(space), Vector(space.size(), 1.0));
  const RowBatch rows = get_random_rows(state.range(0));
  Vector values(kRowCount);
  Executor executor;
  for (auto _ : state) expansion.predict(rows, values.data(), executor);
  report_rate(state, "rows", kRowCount);
}
SGCT_ADD_GRID_ARGS(BENCHMARK_CAPTURE(bench_prediction, combination, create_combination_scheme));
SGCT_ADD_GRID_ARGS(BENCHMARK_CAPTURE(bench_prediction, sparse_grid, create_sparse_grid));

}  // namespace
}  // namespace sgct::bench
