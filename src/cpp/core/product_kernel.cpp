// The evidence (marginal likelihood) of a Gaussian process with the kernel
//   k(a, b) = scale * prod_j (1 + sum_{f in dimension j} v_f * phi_f(a) * phi_f(b)),
// where phi_f is a 1-D function and v_f its variance. Dimension j has the functions [offsets_[j],
// offsets_[j + 1]), and values_[f * stride_ + i] is phi_f at row i.
#include "core/product_kernel.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <utility>

#include "core/cholesky.h"
#include "core/errors.h"

namespace sgct {
namespace {

// The kernel is evaluated between one row and a batch of rows, which fits in the registers.
constexpr Index kBatchSize = 32;
using Batch = Eigen::Array<double, kBatchSize, 1>;
using BatchArray = Eigen::Array<double, kBatchSize, Eigen::Dynamic>;
// Each diagonal entry is increased by this fraction times the row count. With less, rounding errors
// would dominate the Cholesky factor.
constexpr double kJitter = 1e-14;

}  // namespace

ProductKernel::ProductKernel(const Vector& values, std::vector<Index> offsets, Index row_count)
    : row_count_(row_count),
      stride_((row_count + kBatchSize - 1) / kBatchSize * kBatchSize),
      offsets_(std::move(offsets)) {
  require(row_count > 0, "values has row_count=", row_count, "; expected at least 1");
  require(!offsets_.empty() && offsets_.front() == 0 &&
              std::is_sorted(offsets_.begin(), offsets_.end()),
          "offsets must start at 0 and be sorted in ascending order");
  const Index function_count = offsets_.back();
  require_size("values", values, function_count * row_count);
  values_.resize(function_count * stride_);
  for (Index f = 0; f < function_count; ++f) {
    std::copy_n(&values[f * row_count], row_count, &values_[f * stride_]);
  }
}

// Returns the negative log evidence of `targets` under K = k + constant + diag(noise_variances),
// its derivatives with respect to the log parameters, and the leave-one-out statistics.
Evidence ProductKernel::compute_evidence(const Vector& variances, double scale, double constant,
                                         const Vector& noise_variances, const Vector& targets,
                                         Executor& executor) const {
  const Index function_count = offsets_.back();
  const Index dimension_count = static_cast<Index>(offsets_.size()) - 1;
  require_size("variances", variances, function_count);
  require_size("noise_variances", noise_variances, row_count_);
  require_size("targets", targets, row_count_);
  const auto get_batch = [&](Index f, Index begin) {
    return Batch::Map(&values_[f * stride_ + begin]);
  };
  // Returns the kernel's factor for `dimension`, between `row` and the batch starting at `begin`.
  const auto compute_factor = [&](Index dimension, Index row, Index begin) {
    Batch sum = Batch::Ones();
    for (Index f = offsets_[dimension]; f < offsets_[dimension + 1]; ++f) {
      sum += variances[f] * values_[f * stride_ + row] * get_batch(f, begin);
    }
    return sum;
  };
  const Index batch_count = stride_ / kBatchSize;
  const auto cost = static_cast<double>(function_count * row_count_ * row_count_) / 4;

  // `matrix` holds the covariance K, then its Cholesky factor, and finally its inverse.
  BandMatrix matrix(row_count_, row_count_);
  executor.parallel_for(batch_count, cost, [&](Index batch_index) {
    for (Index begin = batch_index * kBatchSize, row = begin; row < row_count_; ++row) {
      Batch product = Batch::Constant(scale);
      for (Index dimension = 0; dimension < dimension_count; ++dimension) {
        product *= compute_factor(dimension, row, begin);
      }
      product += constant;
      std::copy_n(product.data(), std::min(kBatchSize, row + 1 - begin), &matrix(row, begin));
    }
  });
  for (Index i = 0; i < row_count_; ++i) {
    matrix(i, i) += noise_variances[i] + kJitter * row_count_ * matrix(i, i);
  }

  // The result stays infinite if rounding has made K indefinite.
  Evidence evidence{HUGE_VAL, Vector(function_count), 0, 0, Vector(row_count_), Vector(row_count_)};
  if (!matrix.factorize(0, executor)) return evidence;
  Vector alpha = targets;  // becomes K^-1 y
  matrix.solve(alpha.data());
  evidence.negative_log_evidence = 0;
  for (Index i = 0; i < row_count_; ++i) {
    evidence.negative_log_evidence += alpha[i] * targets[i] / 2 + std::log(matrix(i, i));
  }
  matrix.invert(executor);
  for (Index i = 0; i < row_count_; ++i) {
    evidence.loo_precisions[i] = matrix(i, i);
    evidence.loo_residuals[i] = alpha[i] / matrix(i, i);
    evidence.noise_gradient += (matrix(i, i) - alpha[i] * alpha[i]) * noise_variances[i] / 2;
  }

  // A derivative of the negative log evidence is the sum over all pairs of rows of M times the
  // derivative of the kernel, where M = (K^-1 - alpha alpha') / 2. `sums` has one row per function,
  // and a last row for the scale.
  Eigen::ArrayXXd sums(function_count + 1, batch_count);
  executor.parallel_for(batch_count, 2 * cost, [&](Index batch_index) {
    BatchArray factors(kBatchSize, dimension_count), prefix_products(kBatchSize, dimension_count);
    BatchArray lane_sums = BatchArray::Zero(kBatchSize, function_count + 1);
    for (Index begin = batch_index * kBatchSize, row = begin; row < row_count_; ++row) {
      Batch product = Batch::Zero();
      for (Index k = 0; k < std::min(kBatchSize, row + 1 - begin); ++k) {
        // An entry below the diagonal represents two pairs.
        const double pair_weight = begin + k == row ? 0.5 : 1.0;
        product[k] = pair_weight * scale * (matrix(row, begin + k) - alpha[row] * alpha[begin + k]);
      }
      for (Index dimension = 0; dimension < dimension_count; ++dimension) {
        prefix_products.col(dimension) = product;
        factors.col(dimension) = compute_factor(dimension, row, begin);
        product *= factors.col(dimension);
      }
      lane_sums.col(function_count) += product;
      // The derivative for a dimension needs the product of all other factors. Prefix and suffix
      // products give it without dividing by a factor that may be zero.
      Batch suffix_product = Batch::Ones();
      for (Index dimension = dimension_count - 1; dimension >= 0; --dimension) {
        const Batch other_factors = prefix_products.col(dimension) * suffix_product;
        for (Index f = offsets_[dimension]; f < offsets_[dimension + 1]; ++f) {
          lane_sums.col(f) += values_[f * stride_ + row] * other_factors * get_batch(f, begin);
        }
        suffix_product *= factors.col(dimension);
      }
    }
    sums.col(batch_index) = lane_sums.colwise().sum();
  });
  for (Index f = 0; f < function_count; ++f) {
    evidence.variance_gradient[f] = variances[f] * sums.row(f).sum();
  }
  evidence.scale_gradient = sums.row(function_count).sum();
  return evidence;
}

}  // namespace sgct
