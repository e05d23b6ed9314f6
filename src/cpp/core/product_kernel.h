// The evidence of a Gaussian process whose basis is every product of 1-D functions, with at most
// one factor per dimension.
//
// If the prior variance of a product is `scale` times the variances v of its factors, the kernel is
//   k(a, b) = scale * prod_j (1 + sum_{f in dimension j} v_f * phi_f(a) * phi_f(b)).
// The cost is cubic in the row count and independent of the number of products.
#pragma once

#include "core/parallel.h"

namespace sgct {

// The negative log evidence, its gradient, and the leave-one-out statistics.
struct Evidence {
  // The negative log density of the targets, without its constant term. It is infinite if rounding
  // has made the covariance indefinite; all other fields are then zero.
  double negative_log_evidence = 0;
  Vector variance_gradient;   // per function f, the derivative with respect to log v_f
  double scale_gradient = 0;  // the derivative with respect to log scale
  double noise_gradient = 0;  // the same for the log of a common factor of the noise variances
  Vector loo_residuals;       // per row, its residual under the fit without that row
  Vector loo_precisions;      // per row, the inverse variance of that residual
};

// The values of the 1-D functions at a fixed set of rows. Immutable.
class ProductKernel {
 public:
  // `values` is row-major with the shape (functions, row_count). Dimension j has the functions
  // [offsets[j], offsets[j + 1]). Throws std::invalid_argument if row_count < 1, `offsets` is not
  // sorted or does not start at 0, or the size of `values` differs.
  ProductKernel(const Vector& values, std::vector<Index> offsets, Index row_count);

  Index row_count() const { return row_count_; }

  // Returns the evidence of `targets` under the covariance k + constant + diag(noise_variances).
  // Throws std::invalid_argument unless `variances` has one entry per function, and
  // `noise_variances` and `targets` have one per row.
  Evidence compute_evidence(const Vector& variances, double scale, double constant,
                            const Vector& noise_variances, const Vector& targets,
                            Executor& executor) const;

 private:
  Index row_count_, stride_;
  std::vector<Index> offsets_;
  Vector values_;  // shape (functions, stride_), padded with zeros
};

}  // namespace sgct
