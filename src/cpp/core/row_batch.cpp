// Reads a RowBatch, a strided view of a float32 or float64 matrix with an optional row permutation.
#include "core/row_batch.h"

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>

namespace sgct {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Implements RowBatch::read_column for the element type `Scalar`.
template <typename Scalar>
void copy_column(const RowBatch& rows, Index column, Index begin, Index size, double* output) {
  const Scalar* const values = static_cast<const Scalar*>(rows.data) + column * rows.column_stride;
  const Index stride = rows.row_stride;
  if (rows.order != nullptr) {
    for (Index i = 0; i < size; ++i) output[i] = values[rows.order[begin + i] * stride];
  } else if (stride == 1) {
    // The compiler vectorizes this special case.
    for (Index i = 0; i < size; ++i) output[i] = values[begin + i];
  } else {
    for (Index i = 0; i < size; ++i) output[i] = values[(begin + i) * stride];
  }
}

// Running minima and maxima in independent lanes, which the compiler vectorizes. Comparisons with
// NaN are false, so missing values are ignored.
struct RunningExtremes {
  Vector minima, maxima;

  explicit RunningExtremes(Index lane_count)
      : minima(lane_count, kInfinity), maxima(lane_count, -kInfinity) {}

  // Updates lane first_lane + i % lane_count with values[i], for each i < size.
  template <typename Scalar>
  void add_values(const Scalar* values, Index size, Index first_lane, Index lane_count) {
    double* __restrict const lane_minima = &minima[first_lane];
    double* __restrict const lane_maxima = &maxima[first_lane];
    for (Index begin = 0; begin < size; begin += lane_count) {
      for (Index lane = 0; lane < std::min(lane_count, size - begin); ++lane) {
        const double value = values[begin + lane];
        lane_minima[lane] = value < lane_minima[lane] ? value : lane_minima[lane];
        lane_maxima[lane] = value > lane_maxima[lane] ? value : lane_maxima[lane];
      }
    }
  }
};

}  // namespace

void RowBatch::read_column(Index column, Index begin, Index size, double* output) const {
  (is_float32 ? copy_column<float> : copy_column<double>)(*this, column, begin, size, output);
}

// Returns the minimum and maximum of each column, ignoring NaN. A column without values gets the
// minimum +infinity and the maximum -infinity.
ColumnRanges compute_column_ranges(const RowBatch& rows, Executor& executor) {
  constexpr Index kBlockSize = 512;
  const Index column_count = rows.column_count;
  // A contiguous row-major matrix is read in memory order, and any other one column by column.
  const bool is_row_major =
      rows.column_stride == 1 && rows.row_stride == column_count && column_count > 0;
  // Several lanes per column lengthen the vectorized loop. A wide row is long enough with one.
  const Index lanes_per_column =
      std::clamp<Index>(is_row_major && column_count > 64 ? 1 : rows.row_count, 1, 32);
  ColumnRanges ranges{Vector(column_count, kInfinity), Vector(column_count, -kInfinity)};
  std::mutex ranges_mutex;
  executor.for_each_range(rows.row_count, 4.0 * column_count, [&](Index begin, Index end) {
    const Index lane_count = lanes_per_column * column_count;
    RunningExtremes extremes(lane_count);
    std::array<double, kBlockSize> values{};
    for (Index first_row = begin; first_row < end; first_row += kBlockSize) {
      const Index row_count = std::min(kBlockSize, end - first_row);
      const auto add_row_major_block = [&](const auto* data) {
        extremes.add_values(data + first_row * column_count, row_count * column_count, 0,
                            lane_count);
      };
      if (!is_row_major) {
        for (Index column = 0; column < column_count; ++column) {
          rows.read_column(column, first_row, row_count, values.data());
          extremes.add_values(values.data(), row_count, column * lanes_per_column,
                              lanes_per_column);
        }
      } else if (rows.is_float32) {
        add_row_major_block(static_cast<const float*>(rows.data));
      } else {
        add_row_major_block(static_cast<const double*>(rows.data));
      }
    }
    const std::scoped_lock lock(ranges_mutex);
    for (Index lane = 0; lane < lane_count; ++lane) {
      const Index column = is_row_major ? lane % column_count : lane / lanes_per_column;
      ranges.minima[column] = std::min(ranges.minima[column], extremes.minima[lane]);
      ranges.maxima[column] = std::max(ranges.maxima[column], extremes.maxima[lane]);
    }
  });
  return ranges;
}

}  // namespace sgct
