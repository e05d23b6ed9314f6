// Ridge regression with a separate penalty for each unknown.
#pragma once

#include "core/cholesky.h"

namespace sgct {

// The Cholesky factorization of A = B'WB + diag(ridges), reusable for many right-hand sides. If A
// is singular, the object stores A itself.
class RidgeFactor {
 public:
  // `gram` is B'WB, packed as in normal_equations.h, with at least ridges.size() rows.
  RidgeFactor(const double* gram, const Vector& ridges, Executor& executor);

  Index size() const { return matrix_.size(); }
  // The effective ridges. Rounding can make B'WB slightly indefinite, so a tiny ridge may have been
  // increased.
  const Vector& ridges() const { return ridges_; }

  // Returns the solution x of A x = rhs, or the minimum-norm solution if A is singular.
  Vector solve(const double* rhs, Executor& executor);

  // Returns the effective degrees of freedom of each unknown (MacKay's gamma):
  // 1 - ridges[i] * (A^-1)_ii. All are 1 if A is singular.
  Vector compute_degrees_of_freedom(Executor& executor);

  // Transforms independent standard normal `samples`, row-major with the shape (sample_count,
  // size()), in place to the covariance A^-1. Throws std::invalid_argument if A is singular.
  void correlate_samples(double* samples, Index sample_count);

 private:
  BandMatrix matrix_;
  Vector ridges_;
  bool is_factorized_ = false;
};

}  // namespace sgct
