// A non-owning view of a chunk of rows, in the caller's memory layout.
#pragma once

#include "core/errors.h"
#include "core/parallel.h"

namespace sgct {

// A strided matrix X of shape (row_count, column_count), with optional targets and weights. Entry
// (i, j) is data[i * row_stride + j * column_stride]. NaN marks a missing value.
struct RowBatch {
  const void* data = nullptr;  // float if `is_float32`, otherwise double
  bool is_float32 = false;
  Index row_count = 0;
  Index column_count = 0;
  Index row_stride = 0;             // in elements
  Index column_stride = 0;          // in elements
  const double* targets = nullptr;  // shape (row_count); may be null for prediction
  const double* weights = nullptr;  // shape (row_count), or null for unit weights
  // An optional permutation: the methods below read row i from index order[i] of the arrays.
  const std::int32_t* order = nullptr;

  // Copies the rows [begin, begin + size) of `column` to `output`, without bounds checks.
  void read_column(Index column, Index begin, Index size, double* output) const;

  Index get_source_index(Index row) const { return order != nullptr ? order[row] : row; }
  double get_target(Index row) const { return targets[get_source_index(row)]; }
  double get_weight(Index row) const {
    return weights != nullptr ? weights[get_source_index(row)] : 1.0;
  }

  // Throws std::invalid_argument if `targets` is null.
  void require_targets() const { require(targets != nullptr, "rows.targets is required"); }

  // Throws std::invalid_argument unless 0 <= column < column_count.
  void require_column(Index column) const {
    require(column >= 0 && column < column_count,
            "the model reads a column that does not exist: column=", column,
            ", column_count=", column_count);
  }
};

// The extremes of each column, without missing values. A column whose values are all missing has
// the minimum +infinity and the maximum -infinity.
struct ColumnRanges {
  Vector minima, maxima;
};

// Returns the minimum and the maximum of each column of `rows`.
ColumnRanges compute_column_ranges(const RowBatch& rows, Executor& executor);

}  // namespace sgct
