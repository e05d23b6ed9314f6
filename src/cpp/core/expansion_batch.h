// Several expansions in the same hierarchical functions, such as posterior samples.
#pragma once

#include "core/space.h"

namespace sgct {

// Immutable, so any number of threads may evaluate it concurrently.
class ExpansionBatch {
 public:
  // Copies `coefficients`, which is row-major with the shape (positions.size(), expansion_count).
  // Throws std::invalid_argument if expansion_count < 1, a position is out of range, or an axis is
  // nodal with two or more knots.
  ExpansionBatch(Space space, const std::vector<Index>& positions, const float* coefficients,
                 Index expansion_count);

  Index expansion_count() const { return expansion_count_; }

  // Writes `values`, row-major with the shape (rows.row_count, expansion_count()), summed in double
  // precision. Throws std::invalid_argument if `rows` lacks a column that an axis reads.
  void predict(const RowBatch& rows, double* values, Executor& executor) const;

 private:
  Space space_;
  Index expansion_count_;
  Index stride_;  // expansion_count_, rounded up to whole SIMD blocks
  // Per position, its row in coefficients_. Unlisted positions refer to row 0, which is zero.
  std::vector<std::int32_t> coefficient_rows_;
  Vector coefficients_;  // shape (positions + 1, stride_)
};

}  // namespace sgct
