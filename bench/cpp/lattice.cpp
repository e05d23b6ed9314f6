// Benchmarks of the lattice passes, on one thread. A rate counts each row once per lattice.
#include "core/lattice.h"

#include <cmath>

#include "core/neighbors.h"
#include "problem.h"

namespace sgct::bench {
namespace {

constexpr Index kLatticeCount = 16;
constexpr Index kMaxVertices = 3 * kRowCount;

// Returns shifted lattices with state.range(0) axes and state.range(1) cells per axis.
std::vector<Lattice> create_lattices(const benchmark::State& state) {
  std::vector<Lattice> lattices(kLatticeCount);
  double shift = 0;
  for (Lattice& lattice : lattices) {
    for (Index column = 0; column < state.range(0); ++column) {
      shift = std::fmod(shift + std::sqrt(2.0), 1.0);
      lattice.columns.push_back(column);
      lattice.scales.push_back(static_cast<double>(state.range(1)));
      lattice.shifts.push_back(shift);
    }
  }
  return lattices;
}

// Returns the ensemble of create_lattices(state), with the vertices near `rows`.
LatticeEnsemble create_ensemble(const benchmark::State& state, const RowBatch& rows,
                                Executor& executor) {
  const std::vector<Lattice> lattices = create_lattices(state);
  return {lattices, find_lattice_vertices(lattices, rows, kMaxVertices, executor)};
}

void add_lattice_args(benchmark::internal::Benchmark* registration) {
  registration->ArgNames({"columns", "cells"})
      ->Args({2, 64})
      ->Args({5, 6})
      ->Args({10, 2})
      ->Unit(benchmark::kMillisecond);
}

void bench_lattice_vertices(benchmark::State& state) {
  const std::vector<Lattice> lattices = create_lattices(state);
  const RowBatch rows = get_random_rows(state.range(0));
  Executor executor;
  for (auto _ : state) {
    benchmark::DoNotOptimize(find_lattice_vertices(lattices, rows, kMaxVertices, executor));
  }
  report_rate(state, "rows", kRowCount * kLatticeCount);
}
BENCHMARK(bench_lattice_vertices)->Apply(add_lattice_args);

void bench_lattice_sums(benchmark::State& state) {
  const RowBatch rows = get_random_rows(state.range(0));
  Executor executor;
  const LatticeEnsemble ensemble = create_ensemble(state, rows, executor);
  for (auto _ : state) benchmark::DoNotOptimize(ensemble.compute_weighted_sums(rows, executor));
  report_rate(state, "rows", kRowCount * kLatticeCount);
  state.counters["vertices"] = static_cast<double>(ensemble.size());
}
BENCHMARK(bench_lattice_sums)->Apply(add_lattice_args);

void bench_lattice_prediction(benchmark::State& state, bool with_jacobian) {
  const RowBatch rows = get_random_rows(state.range(0));
  Executor executor;
  const LatticeEnsemble ensemble = create_ensemble(state, rows, executor);
  const Vector coefficients(ensemble.size(), 1.0);
  Vector values(kRowCount), jacobian(kRowCount * rows.column_count);
  for (auto _ : state) {
    ensemble.predict(rows, coefficients.data(), values.data(),
                     with_jacobian ? jacobian.data() : nullptr, executor);
  }
  report_rate(state, "rows", kRowCount * kLatticeCount);
}
BENCHMARK_CAPTURE(bench_lattice_prediction, values, false)->Apply(add_lattice_args);
BENCHMARK_CAPTURE(bench_lattice_prediction, jacobian, true)->Apply(add_lattice_args);

// The search that determines the cell width of the lattices.
void bench_nearest_rows(benchmark::State& state) {
  constexpr Index kQueryCount = 500, kNeighborCount = 8;
  const RowBatch rows = get_random_rows(state.range(0));
  const Vector scales(rows.column_count, 1.0);
  const std::vector<bool> is_categorical(rows.column_count, false);
  Executor executor;
  for (auto _ : state) {
    benchmark::DoNotOptimize(
        find_nearest_rows(rows, scales, is_categorical, kQueryCount, kNeighborCount, executor));
  }
  report_rate(state, "pairs", kRowCount * kQueryCount);
}
BENCHMARK(bench_nearest_rows)->ArgName("columns")->Arg(2)->Arg(10)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace sgct::bench
