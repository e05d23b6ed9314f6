// Exact integrals over the unit cube of products of nodal hat functions, on arbitrary knots.
#pragma once

#include "core/space.h"

namespace sgct {

// For two functions f and g, `mass` is the integral of f * g, and `stiffness` is the integral of
// grad f . grad g.
struct Integral {
  double mass = 0, stiffness = 0;

  // Returns the integrals for the tensor product with functions of other variables, by the product
  // rule.
  Integral operator*(const Integral& other) const {
    return {mass * other.mass, mass * other.stiffness + stiffness * other.mass};
  }
  Integral& operator+=(const Integral& other) {
    mass += other.mass;
    stiffness += other.stiffness;
    return *this;
  }
};

// Returns three integrals per cell of a nodal axis, for the products of the cell's two hats:
// left * left, left * right and right * right. The outermost cells extend to 0 and 1.
std::vector<Integral> compute_cell_integrals(const Axis& axis);

// Returns the symmetric matrix, of shape (terms, terms), of the integrals of grad u_s . grad u_t,
// where u_t is term t of the nodal `space` with these coefficients. The axes of each term must be
// sorted by transform_index. Throws std::invalid_argument unless there is one coefficient per
// position.
Vector compute_gradient_products(const Space& space, const Vector& coefficients,
                                 Executor& executor);

}  // namespace sgct
