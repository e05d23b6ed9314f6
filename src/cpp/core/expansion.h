// A linear combination of the functions of a space.
#pragma once

#include "core/space.h"

namespace sgct {

// Immutable, so any number of threads may evaluate it concurrently. The evaluation methods throw
// std::invalid_argument if `rows` lacks a column that an axis reads.
class Expansion {
 public:
  // The function at positions[k] has the coefficient coefficients[k], and an unlisted function has
  // the coefficient zero. Throws std::invalid_argument if the two sizes differ or a position is out
  // of range.
  Expansion(Space space, const std::vector<Index>& positions, const Vector& coefficients);

  // Writes `values`, of shape (rows.row_count).
  void predict(const RowBatch& rows, double* values, Executor& executor) const;

  // Also writes the derivatives with respect to the columns of `rows`. `jacobian` is row-major with
  // the shape (rows.column_count, rows.row_count).
  void predict_with_jacobian(const RowBatch& rows, double* values, double* jacobian,
                             Executor& executor) const;

 private:
  template <bool kWithJacobian>
  void evaluate(const RowBatch& rows, double* values, double* jacobian, Executor& executor) const;

  Space space_;
  Vector coefficients_;  // indexed by position
};

}  // namespace sgct
