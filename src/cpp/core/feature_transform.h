// Piecewise linear transforms from a column of X to the domain of a 1-D basis, usually [0, 1].
#pragma once

#include "core/row_batch.h"

namespace sgct {

// The linear interpolant of the points (x[k], u[k]), applied to one column. Values are clamped to
// [low, high] first. Between those bounds and the outermost points, the end segments extrapolate.
struct FeatureTransform {
  Index column = 0;
  Vector x, u;
  double low = 0, high = 1;
  double missing = 0.5;      // the transformed value of NaN
  double period = 0;         // if positive, a value is first reduced modulo `period`
  bool logarithmic = false;  // if true, x, low and high refer to the logarithm of a value

  // Throws std::invalid_argument unless all fields are finite, `column` and `period` are
  // non-negative, low <= high, and x and u have the same size of at least 2, with x increasing.
  void validate() const;

  // Transforms `size` values in place. If `slopes` is not null, it receives the derivatives with
  // respect to the original values. `intervals` is a scratch buffer of `size` entries.
  void apply(double* values, Index size, std::int32_t* intervals, double* slopes) const;
};

// Writes the transformed values of `rows`, and their derivatives unless `slopes` is null. Both are
// row-major with the shape (transforms.size(), rows.row_count). Throws std::invalid_argument if a
// transform is invalid or reads a column that `rows` lacks.
void apply_transforms(const std::vector<FeatureTransform>& transforms, const RowBatch& rows,
                      double* transformed_values, double* slopes, Executor& executor);

}  // namespace sgct
