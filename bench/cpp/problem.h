// The rows, spaces and helpers that the microbenchmarks have in common.
#pragma once

#include <benchmark/benchmark.h>

#include "core/space.h"

namespace sgct::bench {

inline constexpr Index kRowCount = 20'000;

// Returns the first `column_count` columns of a static table of kRowCount uniform random rows in
// the unit cube, with targets. Throws std::invalid_argument if column_count > 10.
RowBatch get_random_rows(Index column_count);

// Returns the component grids of the combination technique, with nodal hats.
Space create_combination_scheme(Index column_count, Index level);
// Returns the regular sparse grid, with hierarchical hats.
Space create_sparse_grid(Index column_count, Index level);
// Returns `size` products of Legendre polynomials of four columns, whose design matrix is dense.
Space create_polynomial_space(Index size);

// Returns the positions 0, ..., space.size() - 1.
std::vector<Index> list_positions(const Space& space);

// Reports `count_per_iteration` as a rate per second, in the counter `name`.
inline void report_rate(benchmark::State& state, const char* name, double count_per_iteration) {
  state.counters[name] =
      benchmark::Counter(count_per_iteration, benchmark::Counter::kIsIterationInvariantRate);
}

}  // namespace sgct::bench

// Adds the arguments (columns, level) to a benchmark, from few large grids to many small ones.
#define SGCT_ADD_GRID_ARGS(registration)       \
  registration->ArgNames({"columns", "level"}) \
      ->Args({2, 8})                           \
      ->Args({5, 5})                           \
      ->Args({10, 4})                          \
      ->Unit(benchmark::kMillisecond)
