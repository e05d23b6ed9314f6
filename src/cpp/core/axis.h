// The 1-D bases on [0, 1], of which every basis function of a model is a tensor product.
#pragma once

#include <cstdint>
#include <tuple>

#include "core/vector.h"

namespace sgct {

// The families of 1-D bases. Their numbers are part of the file format.
enum class Basis : std::uint8_t {
  kConstant = 0,
  kNodalZero = 1,    // one hat function per knot; zero at and beyond the boundary
  kNodalLinear = 2,  // the same, but the outermost hats extrapolate linearly
  kHatZero = 3,      // the 2^(level-1) hierarchical hats of a level >= 1
  kHatLinear = 4,    // the same for a level >= 2, but the outermost hats extrapolate linearly
  kParabola = 5,     // level 1: 2u - 1; above: 2^(level-2) disjoint parabolas, zero-mean at level 2
  kTent = 6,         // the same with hats instead of parabolas
  kLegendre = 7,     // the Legendre polynomial of degree `level`
  kCategory = 8,     // `level` indicator functions: function i is 1 for i <= u < i + 1
};

// The output buffers of Axis::evaluate, each with one entry per point. At point i, function
// indices[i] has the value values[0][i]. If the axis has active_count() == 2, function
// indices[i] + 1 has the value values[1][i]. All other functions are zero. `slopes` has the same
// layout, holds right derivatives at kinks, and is not written if slopes[0] is null.
struct AxisValues {
  std::int32_t* indices = nullptr;
  double* values[2] = {};
  double* slopes[2] = {};
};

// A 1-D basis on the output of one feature transform.
struct Axis {
  Index transform_index = 0;
  Basis basis = Basis::kConstant;
  int level = 0;  // ignored by nodal bases
  Vector knots;   // only for nodal bases: increasing, strictly inside (0, 1)

  bool is_nodal() const { return basis == Basis::kNodalZero || basis == Basis::kNodalLinear; }
  // The number of functions.
  Index size() const;
  // The maximum number of functions that are active (nonzero) at one point.
  int active_count() const { return is_nodal() && knots.size() > 1 ? 2 : 1; }

  // Throws std::invalid_argument if `basis` is unknown, or `level` or `knots` is invalid for it.
  void validate() const;

  // Evaluates the basis at the points u[0], ..., u[point_count - 1], which may lie outside [0, 1].
  void evaluate(const double* u, Index point_count, const AxisValues& output) const;

  bool operator<(const Axis& other) const {
    return std::tie(transform_index, basis, level, knots) <
           std::tie(other.transform_index, other.basis, other.level, other.knots);
  }
};

}  // namespace sgct
