// Exact integrals over the unit cube of products of hats (piecewise linear basis functions).
//
// - An Integral of f and g holds the *mass*, the integral of f * g, and the *stiffness*, the
//   integral of grad f . grad g. Its operator* forms the tensor product by the product rule.
// - An *axis* has one hat per knot, and a *cell* is an interval between knots. A *term* is a tensor
//   product of axes, and u_t is the sum of term t's functions times their coefficients.
#include "core/integrals.h"

#include <cmath>
#include <map>
#include <utility>

namespace sgct {
namespace {

// One entry of the sparse 1-D mass and stiffness matrices between the hats of two axes.
struct Overlap {
  Index source_hat, target_hat;
  Integral integral;
};

// The values and slopes of an axis at the quadrature points, with their storage.
struct EvaluatedAxis {
  EvaluatedAxis(const Axis& axis, const Vector& points)
      : indices(points.size()), buffer(4 * points.size()) {
    const auto get_segment = [&](std::size_t k) { return &buffer[k * points.size()]; };
    view = {indices.data(), {get_segment(0), get_segment(1)}, {get_segment(2), get_segment(3)}};
    axis.evaluate(points.data(), static_cast<Index>(points.size()), view);
  }
  std::vector<std::int32_t> indices;
  Vector buffer;
  AxisValues view;
};

// Calls visit(cell_a, side_a, cell_b, side_b, summand) for each quadrature point and each pair of
// active hats of the axes `a` and `b`. A hat has the index cell + side. Between the merged knots of
// both axes the integrands are quadratic, so two-point Gauss quadrature is exact.
template <typename Visit>
void integrate_hat_products(const Axis& a, const Axis& b, Visit visit) {
  Vector edges{0};
  std::set_union(a.knots.begin(), a.knots.end(), b.knots.begin(), b.knots.end(),
                 std::back_inserter(edges));
  edges.push_back(1);
  // The two Gauss points of [0, 1] are 1/2 -+ 1/sqrt(12), each with the weight 1/2.
  Vector points;
  for (std::size_t e = 0; e + 1 < edges.size(); ++e) {
    for (const double sign : {-1.0, 1.0}) {
      points.push_back(edges[e] + (edges[e + 1] - edges[e]) * (0.5 + sign / std::sqrt(12.0)));
    }
  }
  const EvaluatedAxis f(a, points), g(b, points);
  for (std::size_t p = 0; p < points.size(); ++p) {
    const double weight = (edges[p / 2 + 1] - edges[p / 2]) / 2;
    for (int side_a = 0; side_a < a.active_count(); ++side_a) {
      for (int side_b = 0; side_b < b.active_count(); ++side_b) {
        visit(f.indices[p], side_a, g.indices[p], side_b,
              Integral{weight * f.view.values[side_a][p] * g.view.values[side_b][p],
                       weight * f.view.slopes[side_a][p] * g.view.slopes[side_b][p]});
      }
    }
  }
}

// Returns the integrals of all pairs of a hat of `source` and a hat of `target` that overlap.
std::vector<Overlap> compute_overlaps(const Axis& source, const Axis& target) {
  std::map<std::pair<Index, Index>, Integral> sums;
  integrate_hat_products(
      source, target,
      [&](Index cell_a, int side_a, Index cell_b, int side_b, const Integral& summand) {
        sums[{cell_a + side_a, cell_b + side_b}] += summand;
      });
  std::vector<Overlap> overlaps;
  overlaps.reserve(sums.size());
  for (const auto& [hats, integral] : sums) overlaps.push_back({hats.first, hats.second, integral});
  return overlaps;
}

// Computes the gradient product of two terms. It contracts the coefficient tensor of the source
// term with the 1-D overlaps one axis at a time, which gives its integrals with each hat of the
// target term. An axis that a term lacks is the constant, with the axis index -1.
class TermContractor {
 public:
  explicit TermContractor(const Space& space) : space_(space) {}

  // Returns the integral of grad u_source . grad u_target. `coefficients` is indexed by position.
  double compute_gradient_product(Index source_term, Index target_term,
                                  const Vector& coefficients) {
    tensor_.resize(space_.get_term_size(source_term));
    for (std::size_t i = 0; i < tensor_.size(); ++i) {
      tensor_[i] = {coefficients[space_.get_term_offset(source_term) + i], 0};
    }
    const std::vector<Index>& source_axes = space_.get_term_axes(source_term);
    const std::vector<Index>& target_axes = space_.get_term_axes(target_term);
    // Returns the transform index of axes[k], or one past the last transform if k is out of range.
    const auto get_transform = [&](const std::vector<Index>& axes, std::size_t k) {
      return k < axes.size() ? get_axis(axes[k]).transform_index
                             : static_cast<Index>(space_.transforms().size());
    };
    // Merges the two axis lists, which are sorted by transform. `outer_size` is the number of
    // target hats in the axes that have been contracted.
    Index outer_size = 1;
    for (std::size_t i = 0, j = 0; i < source_axes.size() || j < target_axes.size();) {
      const Index transform =
          std::min(get_transform(source_axes, i), get_transform(target_axes, j));
      const Index source_axis = get_transform(source_axes, i) == transform ? source_axes[i++] : -1;
      const Index target_axis = get_transform(target_axes, j) == transform ? target_axes[j++] : -1;
      contract_axis(source_axis, target_axis, outer_size);
      outer_size *= get_axis(target_axis).size();
    }
    double product = 0;
    for (Index i = 0; i < outer_size; ++i) {
      product += tensor_[i].stiffness * coefficients[space_.get_term_offset(target_term) + i];
    }
    return product;
  }

 private:
  const Axis& get_axis(Index axis_index) const {
    return axis_index < 0 ? constant_axis_ : space_.axes()[axis_index];
  }

  // Converts tensor_ from the shape (outer_size, source hats, inner) to (outer_size, target hats,
  // inner).
  void contract_axis(Index source_axis, Index target_axis, Index outer_size) {
    auto [entry, is_new] = overlap_cache_.try_emplace({source_axis, target_axis});
    if (is_new) entry->second = compute_overlaps(get_axis(source_axis), get_axis(target_axis));
    const Index source_size = get_axis(source_axis).size();
    const Index target_size = get_axis(target_axis).size();
    const Index inner_size = static_cast<Index>(tensor_.size()) / outer_size / source_size;
    next_tensor_.assign(outer_size * target_size * inner_size, {});
    for (Index outer = 0; outer < outer_size; ++outer) {
      for (const Overlap& overlap : entry->second) {
        const Integral* source = &tensor_[(outer * source_size + overlap.source_hat) * inner_size];
        Integral* target = &next_tensor_[(outer * target_size + overlap.target_hat) * inner_size];
        for (Index i = 0; i < inner_size; ++i) target[i] += source[i] * overlap.integral;
      }
    }
    std::swap(tensor_, next_tensor_);
  }

  const Space& space_;
  Axis constant_axis_;
  std::map<std::pair<Index, Index>, std::vector<Overlap>> overlap_cache_;  // by axis indices
  std::vector<Integral> tensor_, next_tensor_;
};

}  // namespace

// Returns three integrals per cell, for its hats' products left * left, left * right, right *
// right.
std::vector<Integral> compute_cell_integrals(const Axis& axis) {
  std::vector<Integral> integrals(3 * std::max<Index>(axis.size() - 1, 1));
  integrate_hat_products(axis, axis,
                         [&](Index cell, int side_a, Index, int side_b, const Integral& summand) {
                           if (side_a <= side_b) integrals[3 * cell + side_a + side_b] += summand;
                         });
  return integrals;
}

// Returns the symmetric matrix of the integrals of grad u_s . grad u_t over all pairs of terms.
Vector compute_gradient_products(const Space& space, const Vector& coefficients,
                                 Executor& executor) {
  require_size("coefficients", coefficients, space.size());
  // Each task takes every kTaskCount-th row, which balances the triangle and reuses its overlaps.
  constexpr Index kTaskCount = 8;
  const Index term_count = space.term_count();
  Vector products(term_count * term_count);
  const double cost = 100.0 * static_cast<double>(term_count * space.size());
  executor.parallel_for(kTaskCount, cost, [&](Index task) {
    TermContractor contractor(space);
    for (Index s = task; s < term_count; s += kTaskCount) {
      executor.check_cancellation();
      for (Index t = 0; t <= s; ++t) {
        products[s * term_count + t] = products[t * term_count + s] =
            contractor.compute_gradient_product(s, t, coefficients);
      }
    }
  });
  return products;
}

}  // namespace sgct
