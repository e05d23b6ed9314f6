// A benchmark of one evaluation of the Gaussian process evidence and its gradient, on one thread.
#include "core/product_kernel.h"

#include <cmath>

#include "problem.h"

namespace sgct::bench {
namespace {

constexpr Index kMaxDegree = 12;  // also the number of functions per dimension

void bench_evidence(benchmark::State& state) {
  const Index row_count = state.range(0), dimension_count = state.range(1);
  const RowBatch rows = get_random_rows(dimension_count);
  // Chebyshev polynomials, whose variances halve with each degree.
  Vector column(row_count), values, variances;
  std::vector<Index> offsets{0};
  for (Index dimension = 0; dimension < dimension_count; ++dimension) {
    rows.read_column(dimension, 0, row_count, column.data());
    for (int degree = 1; degree <= kMaxDegree; ++degree) {
      for (const double x : column) values.push_back(std::cos(degree * std::acos(2 * x - 1)));
      variances.push_back(std::ldexp(1.0, -degree));
    }
    offsets.push_back(offsets.back() + kMaxDegree);
  }
  const ProductKernel kernel(values, offsets, row_count);
  const Vector noise_variances(row_count, 0.01), targets(rows.targets, rows.targets + row_count);
  Executor executor;
  for (auto _ : state) {
    const Evidence evidence =
        kernel.compute_evidence(variances, 1, 1, noise_variances, targets, executor);
    require(std::isfinite(evidence.negative_log_evidence),
            "the covariance is indefinite for row_count=", row_count,
            ", so the gradient was skipped");
  }
  report_rate(state, "pairs", static_cast<double>(row_count * (row_count + 1)) / 2);
}
BENCHMARK(bench_evidence)
    ->ArgNames({"rows", "dimensions"})
    ->ArgsProduct({{30, 100, 300}, {2, 10}})
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace sgct::bench
