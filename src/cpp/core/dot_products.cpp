// Computes the matrix product A B' with the microkernel of panel.h. A *panel* is a transposed copy
// of a few rows of B, each of which occupies one SIMD *lane*.
#include "core/dot_products.h"

#include <algorithm>
#include <array>

#include "core/panel.h"

namespace sgct {

// Adds factor * dot(a[i], b[j]) to output[i * output_stride + j]; only for j <= i if a == b.
void add_dot_products(MatrixView a, MatrixView b, Index length, double factor, double* output,
                      Index output_stride, Executor& executor) {
  constexpr Index kWidth = kPanelWidth<double>, kMaxPanelLength = 512, kDoublesPerCacheLine = 8;
  const bool is_symmetric = a == b;
  const double cost = 0.25 * static_cast<double>(a.row_count * b.row_count * length);
  // Each task transposes kWidth rows of b into a panel, and computes those columns of the output.
  executor.parallel_for((b.row_count + kWidth - 1) / kWidth, cost, [&](Index panel_index) {
    const Index first_column = panel_index * kWidth;
    const Index column_count = std::min(kWidth, b.row_count - first_column);
    Vector panel(kWidth * std::min(kMaxPanelLength, length));
    for (Index begin = 0; begin < length; begin += kMaxPanelLength) {
      const Index panel_length = std::min(kMaxPanelLength, length - begin);
      for (Index lane = 0; lane < column_count; ++lane) {
        const double* const b_row = b[first_column + lane] + begin;
        for (Index k = 0; k < panel_length; ++k) panel[k * kWidth + lane] = factor * b_row[k];
      }
      for (Index i = is_symmetric ? first_column : 0; i < a.row_count; i += kGroupSize) {
        // The last group is padded by repeating the last row of a.
        std::array<const double*, kGroupSize> group{};
        for (Index v = 0; v < kGroupSize; ++v)
          group[v] = a[std::min(i + v, a.row_count - 1)] + begin;
        // The output rows are far apart in memory, so they are prefetched before multiplying.
        for (Index row = i; row < std::min(i + kGroupSize, a.row_count); ++row) {
          for (Index lane = 0; lane < column_count; lane += kDoublesPerCacheLine) {
            Eigen::internal::prefetch(output + row * output_stride + first_column + lane);
          }
        }
        const auto add_to_output = [&](Index v, const double* products) {
          if (i + v >= a.row_count) return;
          double* __restrict const output_row = output + (i + v) * output_stride + first_column;
          const Index lane_count =
              is_symmetric ? std::min(column_count, i + v - first_column + 1) : column_count;
          for (Index lane = 0; lane < lane_count; ++lane) output_row[lane] += products[lane];
        };
        multiply_panel<kGroupSize>(
            panel.data(), group.data(), panel_length, [](Index k) { return k; }, add_to_output);
      }
    }
  });
}

void add_dot_products(MatrixView a, MatrixView b, Index length, double* output,
                      Executor& executor) {
  add_dot_products(a, b, length, 1, output, b.row_count, executor);
}

void copy_lower_to_upper(double* matrix, Index size) {
  for (Index i = 0; i < size; ++i) {
    for (Index j = i + 1; j < size; ++j) matrix[i * size + j] = matrix[j * size + i];
  }
}

}  // namespace sgct
