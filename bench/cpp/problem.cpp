#include "problem.h"

#include <numeric>
#include <random>

namespace sgct::bench {
namespace {

constexpr Index kMaxColumnCount = 10;

// Returns `size` uniform random numbers in [0, 1), with `size` as the seed.
Vector sample_uniform(Index size) {
  std::mt19937_64 engine(size);
  std::uniform_real_distribution<double> distribution;
  Vector values(size);
  for (double& value : values) value = distribution(engine);
  return values;
}

std::vector<FeatureTransform> create_identity_transforms(Index column_count) {
  std::vector<FeatureTransform> transforms;
  for (Index column = 0; column < column_count; ++column) {
    transforms.push_back({column, {0, 1}, {0, 1}});
  }
  return transforms;
}

// Returns an axis of this level. A nodal one has 2^level - 1 equidistant knots.
Axis create_axis(Index transform_index, int level, Basis basis) {
  Axis axis{transform_index, basis, level, {}};
  if (axis.is_nodal()) {
    axis.level = 0;
    for (int knot = 1; knot < 1 << level; ++knot) axis.knots.push_back(1.0 * knot / (1 << level));
  }
  return axis;
}

// Returns the terms whose level vector l satisfies min_excess <= sum(l - 1) < level.
Space create_simplex_space(Index column_count, Index level, Index min_excess, Basis basis) {
  std::vector<Term> terms;
  const std::function<void(const Term&, Index)> add_terms = [&](const Term& prefix, Index excess) {
    const auto column = static_cast<Index>(prefix.size());
    if (column == column_count) {
      if (excess >= min_excess) terms.push_back(prefix);
      return;
    }
    for (int axis_excess = 0; excess + axis_excess < level; ++axis_excess) {
      Term term = prefix;
      term.push_back(create_axis(column, 1 + axis_excess, basis));
      add_terms(term, excess + axis_excess);
    }
  };
  add_terms({}, 0);
  return {create_identity_transforms(column_count), terms};
}

}  // namespace

RowBatch get_random_rows(Index column_count) {
  static const Vector X = sample_uniform(kRowCount * kMaxColumnCount);
  static const Vector targets = sample_uniform(kRowCount);
  require(column_count <= kMaxColumnCount, "column_count=", column_count, "; the maximum is ",
          kMaxColumnCount);
  return {X.data(), false, kRowCount, column_count, kMaxColumnCount, 1, targets.data(), nullptr};
}

Space create_combination_scheme(Index column_count, Index level) {
  return create_simplex_space(column_count, level, level - column_count, Basis::kNodalZero);
}

Space create_sparse_grid(Index column_count, Index level) {
  return create_simplex_space(column_count, level, 0, Basis::kHatZero);
}

Space create_polynomial_space(Index size) {
  std::vector<Term> terms;
  for (int i = 0; i < size; ++i) {
    // The octal digits of i are the degrees.
    Term& term = terms.emplace_back();
    for (int digits = i, column = 0; digits > 0; digits /= 8, ++column) {
      if (digits % 8 > 0) term.push_back({column, Basis::kLegendre, digits % 8, {}});
    }
  }
  return {create_identity_transforms(4), terms};
}

std::vector<Index> list_positions(const Space& space) {
  std::vector<Index> positions(space.size());
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

}  // namespace sgct::bench
