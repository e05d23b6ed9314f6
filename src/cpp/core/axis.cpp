// Evaluates the 1-D bases on [0, 1]. An *axis* is one such basis on one transformed feature u.
//
// - A *hat* is a piecewise linear function with one peak. A *nodal* basis has one hat per knot, of
//   which two are active (nonzero) at a point. Every other basis has at most one active function.
// - The output holds, per point, the index of the first active function, and the values and
//   *slopes* (right derivatives with respect to u) of the active functions.
#include "core/axis.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "core/errors.h"
#include "core/knots.h"

namespace sgct {
namespace {

// A level has up to 2^(level - 1) functions, which must fit in Space::kMaxSize.
constexpr int kMaxLevel = 26;
// Up to this many intervals, a linear scan is faster than a binary search and a gather.
constexpr int kMaxScannedIntervals = 8;
// Parabolas and tents up to this level extrapolate along their tangent. Those of higher levels
// describe local detail, so their steep boundary slopes are not informative outside [0, 1].
constexpr int kMaxExtrapolatedLevel = 4;

// Like find_intervals, but also writes the two knots that bound each value's interval.
void find_interval_bounds(const Vector& knots, const double* values, Index size,
                          std::int32_t* __restrict intervals, double* __restrict lower_bounds,
                          double* __restrict upper_bounds) {
  const auto interval_count = static_cast<std::int32_t>(knots.size()) - 1;
  if (interval_count > kMaxScannedIntervals) {
    find_intervals(knots, values, size, intervals);
    for (Index i = 0; i < size; ++i) {
      lower_bounds[i] = knots[intervals[i]];
      upper_bounds[i] = knots[intervals[i] + 1];
    }
    return;
  }
  std::fill_n(intervals, size, 0);
  std::fill_n(lower_bounds, size, knots[0]);
  std::fill_n(upper_bounds, size, knots[1]);
  for (std::int32_t k = 1; k < interval_count; ++k) {
    const double lower = knots[k], upper = knots[k + 1];
    for (Index i = 0; i < size; ++i) {
      const bool is_above = values[i] >= lower;
      intervals[i] += static_cast<std::int32_t>(is_above);
      lower_bounds[i] = is_above ? lower : lower_bounds[i];
      upper_bounds[i] = is_above ? upper : upper_bounds[i];
    }
  }
}

// The only function of a basis that may be nonzero at a point.
struct ActiveFunction {
  std::int32_t index;
  double value, slope;
};

// Fills `output` from evaluate(u[i]), which returns an ActiveFunction.
template <typename Evaluate>
void evaluate_pointwise(const double* u, Index point_count, const AxisValues& output,
                        Evaluate evaluate) {
  std::int32_t* const indices = output.indices;
  double* const values = output.values[0];
  double* const slopes = output.slopes[0];
  for (Index i = 0; i < point_count; ++i) {
    const ActiveFunction function = evaluate(u[i]);
    indices[i] = function.index;
    values[i] = function.value;
  }
  for (Index i = 0; slopes != nullptr && i < point_count; ++i) slopes[i] = evaluate(u[i]).slope;
}

// Returns the right derivative at `u` of the hat with support [0, 1] and the value 1 at `peak`.
double compute_hat_slope(double u, double peak) {
  if (u < 0 || u >= 1) return 0;
  return u < peak ? 1 / peak : 1 / (peak - 1);
}

// Evaluates Basis::kNodalZero or Basis::kNodalLinear.
void evaluate_nodal(const Axis& axis, const double* u, Index point_count,
                    const AxisValues& output) {
  const double* knots = axis.knots.data();
  const double first_knot = axis.knots.front();
  const double last_knot = axis.knots.back();
  const bool has_zero_boundary = axis.basis == Basis::kNodalZero;
  // A single knot defines no slope to extrapolate, so its function is the constant 1.
  if (axis.active_count() == 1 && !has_zero_boundary) {
    evaluate_pointwise(u, point_count, output, [](double) { return ActiveFunction{0, 1, 0}; });
    return;
  }
  // With a zero boundary, these two ramps connect the outermost hats to u = 0 and u = 1.
  const auto points = Eigen::ArrayXd::Map(u, point_count);
  const auto left_ramp = points * (1 / first_knot);
  const auto right_ramp = (1 - points) * (1 / (1 - last_knot));
  auto left_hat = Eigen::ArrayXd::Map(output.values[0], point_count);
  if (axis.active_count() == 1) {
    std::fill_n(output.indices, point_count, 0);
    left_hat = left_ramp.min(right_ramp).max(0.0);
    for (Index i = 0; output.slopes[0] != nullptr && i < point_count; ++i) {
      output.slopes[0][i] = compute_hat_slope(u[i], first_knot);
    }
    return;
  }
  const std::int32_t* const intervals = output.indices;
  auto right_hat = Eigen::ArrayXd::Map(output.values[1], point_count);
  // The two value buffers temporarily hold the bounds of each interval.
  find_interval_bounds(axis.knots, u, point_count, output.indices, left_hat.data(),
                       right_hat.data());
  right_hat = (points - left_hat) / (right_hat - left_hat);
  if (has_zero_boundary) {
    left_hat = (1 - right_hat).min(left_ramp).max(0.0);
    right_hat = right_hat.min(right_ramp).max(0.0);
  } else {
    left_hat = 1 - right_hat;
  }
  for (Index i = 0; output.slopes[0] != nullptr && i < point_count; ++i) {
    const double slope = 1 / (knots[intervals[i] + 1] - knots[intervals[i]]);
    const bool is_on_ramp = has_zero_boundary && (u[i] < first_knot || u[i] >= last_knot);
    output.slopes[0][i] = !is_on_ramp         ? -slope
                          : u[i] < first_knot ? compute_hat_slope(u[i], first_knot)
                                              : 0.0;
    output.slopes[1][i] = !is_on_ramp         ? slope
                          : u[i] < first_knot ? 0.0
                                              : compute_hat_slope(u[i], last_knot);
  }
}

// Evaluates Basis::kHatZero or Basis::kHatLinear.
void evaluate_hats(const Axis& axis, const double* u, Index point_count, const AxisValues& output) {
  const auto size = static_cast<double>(axis.size());
  // With a linear boundary, the outermost hats keep the slope of their inner side.
  const bool has_linear_boundary = axis.basis == Basis::kHatLinear;
  const double first_peak = has_linear_boundary ? 0.5 / size : -HUGE_VAL;
  const double last_peak = has_linear_boundary ? 1 - 0.5 / size : HUGE_VAL;
  const double min_value = has_linear_boundary ? -HUGE_VAL : 0.0;
  evaluate_pointwise(u, point_count, output, [=](double point) {
    const auto index = static_cast<std::int32_t>(clamp_value(point * size, 0, size - 1));
    const double t = 2 * (point * size - index) - 1;  // in [-1, 1] on the hat's support
    // `sign` is -1 on the falling side of a hat, and +1 on the rising side.
    const double sign = (((t >= 0) | (point < first_peak)) & (point < last_peak)) ? -1.0 : 1.0;
    const double value = 1 + sign * t;
    return ActiveFunction{index, value > min_value ? value : min_value,
                          value >= min_value ? 2 * size * sign : 0.0};
  });
}

// Evaluates Basis::kParabola (1 - t^2) or Basis::kTent (1 - |t|) at a level >= 2, where t is the
// local coordinate in [-1, 1]. The function of level 2 is scaled and shifted to have mean zero.
template <bool kIsParabola>
void evaluate_bumps(const Axis& axis, const double* u, Index point_count,
                    const AxisValues& output) {
  const auto size = static_cast<double>(axis.size());
  const double scale = axis.level > 2 ? 1.0 : kIsParabola ? 1.5 : 2.0;
  const double shift = axis.level > 2 ? 0.0 : -1.0;
  const double extrapolation_factor = axis.level <= kMaxExtrapolatedLevel ? 1.0 : 0.0;
  evaluate_pointwise(u, point_count, output, [=](double point) {
    const double clamped = clamp_value(point, 0, 1);
    const auto index = static_cast<std::int32_t>(clamp_value(clamped * size, 0, size - 1));
    const double t = 2 * (clamped * size - index) - 1;
    const double t_or_sign = kIsParabola ? t : t >= 0 ? 1.0 : -1.0;
    const double slope = -(kIsParabola ? 4 : 2) * scale * size * t_or_sign *
                         (point == clamped ? 1.0 : extrapolation_factor);
    return ActiveFunction{index, scale * (1 - t_or_sign * t) + shift + slope * (point - clamped),
                          slope};
  });
}

// Evaluates the Legendre polynomial of a degree >= 1 at 2u - 1 by the three-term recurrence.
// Outside [0, 1] it extrapolates along its tangent.
void evaluate_legendre(int degree, const double* u, Index point_count, const AxisValues& output) {
  constexpr Index kBlockSize = 64;
  std::fill_n(output.indices, point_count, 0);
  for (Index begin = 0; begin < point_count; begin += kBlockSize) {
    const Index size = std::min(kBlockSize, point_count - begin);
    double t[kBlockSize], previous_values[kBlockSize], values[kBlockSize], slopes[kBlockSize];
    for (Index i = 0; i < size; ++i) {
      t[i] = values[i] = 2 * clamp_value(u[begin + i], 0, 1) - 1;
      previous_values[i] = slopes[i] = 1;
    }
    for (int n = 2; n <= degree; ++n) {
      const double ratio = (n - 1.0) / n;
      for (Index i = 0; i < size; ++i) {
        const double next_value = (1 + ratio) * t[i] * values[i] - ratio * previous_values[i];
        // P'_n = n P_(n-1) + t P'_(n-1). The derivative with respect to u is twice that.
        slopes[i] = n * values[i] + t[i] * slopes[i];
        previous_values[i] = values[i];
        values[i] = next_value;
      }
    }
    for (Index i = 0; i < size; ++i) {
      output.values[0][begin + i] = values[i] + slopes[i] * (2 * u[begin + i] - 1 - t[i]);
    }
    for (Index i = 0; output.slopes[0] != nullptr && i < size; ++i) {
      output.slopes[0][begin + i] = 2 * slopes[i];
    }
  }
}

}  // namespace

Index Axis::size() const {
  if (is_nodal()) return static_cast<Index>(knots.size());
  if (basis == Basis::kHatZero || basis == Basis::kHatLinear) return Index{1} << (level - 1);
  if (basis == Basis::kParabola || basis == Basis::kTent) return Index{1} << std::max(level - 2, 0);
  return basis == Basis::kCategory ? level : 1;
}

void Axis::validate() const {
  const auto basis_number = static_cast<int>(basis);
  require(basis <= Basis::kCategory, "an axis has the unknown basis=", basis_number);
  if (is_nodal()) {
    require(
        !knots.empty() && is_finite_and_increasing(knots) && knots.front() > 0 && knots.back() < 1,
        "an axis with basis=", basis_number,
        " requires one or more increasing knots inside (0, 1)");
  } else if (basis == Basis::kCategory) {
    require(level >= 1, "a categorical axis has level=", level, "; expected a category count >= 1");
  } else if (basis != Basis::kConstant) {
    const int min_level = basis == Basis::kHatLinear ? 2 : 1;
    require(level >= min_level && level <= kMaxLevel,
            "an axis has a level out of range: level=", level, ", but basis=", basis_number,
            " requires ", min_level, " to ", kMaxLevel);
  }
}

void Axis::evaluate(const double* u, Index point_count, const AxisValues& output) const {
  if (basis == Basis::kConstant) {
    evaluate_pointwise(u, point_count, output, [](double) { return ActiveFunction{0, 1, 0}; });
  } else if (basis == Basis::kCategory) {
    evaluate_pointwise(u, point_count, output, [last_code = level - 1.0](double point) {
      return ActiveFunction{static_cast<std::int32_t>(clamp_value(point, 0, last_code)),
                            point >= 0 && point < last_code + 1 ? 1.0 : 0.0, 0};
    });
  } else if (is_nodal()) {
    evaluate_nodal(*this, u, point_count, output);
  } else if (basis == Basis::kHatZero || basis == Basis::kHatLinear) {
    evaluate_hats(*this, u, point_count, output);
  } else if (basis == Basis::kLegendre || level == 1) {
    // Level 1 of the parabolas and of the tents is 2u - 1, the Legendre polynomial of degree 1.
    evaluate_legendre(level, u, point_count, output);
  } else if (basis == Basis::kParabola) {
    evaluate_bumps<true>(*this, u, point_count, output);
  } else {
    evaluate_bumps<false>(*this, u, point_count, output);
  }
}

}  // namespace sgct
