// Transforms a column to the domain of a 1-D basis. A value is reduced modulo `period` if that is
// positive, replaced by its logarithm if `logarithmic`, clamped to [low, high], and interpolated
// linearly through the points (x[k], u[k]). NaN becomes `missing`.
#include "core/feature_transform.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/knots.h"

namespace sgct {

void FeatureTransform::validate() const {
  require(column >= 0, "a transform has column=", column, "; expected a non-negative index");
  require(x.size() >= 2 && x.size() == u.size() && is_finite_and_increasing(x),
          "the transform of column ", column,
          " requires two or more finite, increasing points; x has size ", x.size(),
          " and u has size ", u.size());
  require(is_finite(u) && std::isfinite(missing), "the transform of column ", column,
          " has a value in u or missing that is not finite");
  require(std::isfinite(high - low) && low <= high, "the transform of column ", column,
          " has low=", low, " and high=", high, "; expected finite bounds with low <= high");
  require(period >= 0 && std::isfinite(period), "the transform of column ", column,
          " has period=", period, "; expected a finite, non-negative number");
}

// Transforms `values` in place, and writes their derivatives to `slopes` unless that is null.
// `intervals` is a scratch buffer.
void FeatureTransform::apply(double* values, Index size, std::int32_t* intervals,
                             double* slopes) const {
  for (Index i = 0; period > 0 && i < size; ++i) {
    values[i] -= period * std::floor(values[i] / period);
  }
  for (Index i = 0; logarithmic && i < size; ++i) values[i] = std::log(std::max(values[i], 1e-300));
  const auto interpolate = [&, low = low, high = high, missing = missing](auto get_interval) {
    const double* __restrict const xs = x.data();
    const double* __restrict const us = u.data();
    for (Index i = 0; slopes != nullptr && i < size; ++i) {
      const std::int32_t k = get_interval(i);
      const bool is_in_range = values[i] >= low && values[i] <= high;
      slopes[i] = is_in_range ? (us[k + 1] - us[k]) / (xs[k + 1] - xs[k]) : 0.0;
    }
    // The chain rule: the derivative of log(x) is 1 / x, and values[i] holds log(x).
    for (Index i = 0; slopes != nullptr && logarithmic && i < size; ++i) {
      if (slopes[i] != 0) slopes[i] *= std::exp(-values[i]);
    }
    for (Index i = 0; i < size; ++i) {
      const std::int32_t k = get_interval(i);
      const double fraction = (clamp_value(values[i], low, high) - xs[k]) / (xs[k + 1] - xs[k]);
      const double transformed_value = us[k] + fraction * (us[k + 1] - us[k]);
      values[i] = std::isnan(values[i]) ? missing : transformed_value;
    }
  };
  if (x.size() == 2) {
    interpolate([](Index) { return 0; });
  } else {
    find_intervals(x, values, size, intervals);
    interpolate([intervals](Index i) { return intervals[i]; });
  }
}

// Writes the transformed values and, optionally, their derivatives, with the shape (transforms,
// rows).
void apply_transforms(const std::vector<FeatureTransform>& transforms, const RowBatch& rows,
                      double* transformed_values, double* slopes, Executor& executor) {
  constexpr Index kBlockSize = 256;
  for (const FeatureTransform& transform : transforms) {
    transform.validate();
    rows.require_column(transform.column);
  }
  const double cost_per_row = 30.0 * static_cast<double>(transforms.size());
  executor.for_each_range(rows.row_count, cost_per_row, [&](Index begin, Index end) {
    std::array<std::int32_t, kBlockSize> intervals{};
    for (Index first_row = begin; first_row < end; first_row += kBlockSize) {
      const Index row_count = std::min(kBlockSize, end - first_row);
      for (std::size_t k = 0; k < transforms.size(); ++k) {
        const Index offset = static_cast<Index>(k) * rows.row_count + first_row;
        rows.read_column(transforms[k].column, first_row, row_count, transformed_values + offset);
        transforms[k].apply(transformed_values + offset, row_count, intervals.data(),
                            slopes != nullptr ? slopes + offset : nullptr);
      }
    }
  });
}

}  // namespace sgct
