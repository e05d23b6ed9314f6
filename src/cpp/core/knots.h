// Operations on sorted knots that feature transforms and 1-D bases have in common.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/vector.h"

namespace sgct {

// Clamps `value` to [low, high]. Unlike std::clamp, it returns `low` for NaN.
inline double clamp_value(double value, double low, double high) {
  const double lower_clamped = value > low ? value : low;
  return lower_clamped < high ? lower_clamped : high;
}

inline bool is_finite(const Vector& values) {
  return std::all_of(values.begin(), values.end(),
                     [](double value) { return std::isfinite(value); });
}

inline bool is_finite_and_increasing(const Vector& values) {
  return is_finite(values) &&
         std::adjacent_find(values.begin(), values.end(), std::greater_equal<>()) == values.end();
}

// Sets intervals[i] to the index k with knots[k] <= values[i] < knots[k + 1], for each i < size.
// The first and the last interval extend to infinity. The binary searches of all values advance in
// lockstep, so there is no branch to mispredict.
inline void find_intervals(const Vector& knots, const double* values, Index size,
                           std::int32_t* intervals) {
  std::fill_n(intervals, size, 0);
  const double* starts = knots.data();
  for (auto length = static_cast<std::int32_t>(knots.size()) - 1; length > 1;) {
    const std::int32_t half = length / 2;
    for (Index i = 0; i < size; ++i) {
      intervals[i] += half * static_cast<std::int32_t>(starts[intervals[i] + half] <= values[i]);
    }
    length -= half;
  }
}

}  // namespace sgct
