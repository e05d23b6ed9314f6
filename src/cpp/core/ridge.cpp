// Solves ridge regression with A = B'WB + diag(ridges), where `gram` is the packed lower triangle
// of B'WB. matrix_ holds the Cholesky factor of A if is_factorized_, and the singular A otherwise.
#include "core/ridge.h"

#include <algorithm>

#include "core/errors.h"
#include "core/normal_equations.h"

namespace sgct {

RidgeFactor::RidgeFactor(const double* gram, const Vector& ridges, Executor& executor)
    : matrix_(static_cast<Index>(ridges.size()), static_cast<Index>(ridges.size())),
      ridges_(ridges.size()) {
  // Each ridge is raised to at least `jitter` times its diagonal entry of B'WB.
  const auto assemble_matrix = [&](double jitter) {
    for (Index i = 0; i < size(); ++i) {
      std::copy_n(gram + get_packed_offset(i), i + 1, &matrix_(i, 0));
      ridges_[i] = std::max(ridges[i], jitter * matrix_(i, i));
      matrix_(i, i) += ridges_[i];
    }
  };
  const bool is_regularized =
      std::all_of(ridges.begin(), ridges.end(), [](double ridge) { return ridge > 0; });
  // The smallest jitter that makes A positive definite is used.
  const Vector jitters = is_regularized ? Vector{1e-13, 1e-10, 1e-7, 1e-5, 1e-3} : Vector{0.0};
  for (const double jitter : jitters) {
    assemble_matrix(jitter);
    is_factorized_ = is_regularized ? matrix_.factorize(0, executor)
                                    : matrix_.factorize_if_nonsingular(executor);
    if (is_factorized_) return;
  }
  assemble_matrix(0);
}

Vector RidgeFactor::solve(const double* rhs, Executor& executor) {
  Vector solution(rhs, rhs + size());
  if (is_factorized_) {
    matrix_.solve(solution.data());
  } else {
    matrix_.solve_min_norm(solution.data(), executor);
  }
  return solution;
}

// Gives standard normal `samples` the covariance A^-1, by solving L'x = z with A = L L'.
void RidgeFactor::correlate_samples(double* samples, Index sample_count) {
  require(is_factorized_, "cannot sample the posterior: the normal equations of ", size(),
          " functions are singular");
  matrix_.solve_transposed(samples, sample_count);
}

// Returns 1 - ridges[i] * (A^-1)_ii per unknown: 1 if the data determine it, and 0 if the ridge
// does.
Vector RidgeFactor::compute_degrees_of_freedom(Executor& executor) {
  Vector degrees_of_freedom(size(), 1.0);
  if (!is_factorized_) return degrees_of_freedom;
  const Vector inverse_diagonal = matrix_.compute_inverse_diagonal(executor);
  for (Index i = 0; i < size(); ++i) {
    degrees_of_freedom[i] = std::max(1 - ridges_[i] * inverse_diagonal[i], 0.0);
  }
  return degrees_of_freedom;
}

}  // namespace sgct
