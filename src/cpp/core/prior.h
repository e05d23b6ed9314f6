// A Gaussian prior with one variance per function, learned by maximizing the evidence.
//
// The log variance of a function is a linear model in the features of its subspace (the number of
// dimensions, their levels, and which dimensions they are), plus one offset for the subspace and
// one for the function. Each offset is shrunk towards those of its parents, so the prior also
// predicts the variances of functions that are not in the model yet.
#pragma once

#include "core/hierarchy.h"

namespace sgct {

// Both vectors have one entry per function of a Hierarchy.
struct Posterior {
  Vector coefficients;        // the posterior mean
  Vector degrees_of_freedom;  // see RidgeFactor::compute_degrees_of_freedom
};

class Prior {
 public:
  // relevance[d] is the hyperprior mean of what the use of dimension d adds to a log variance.
  explicit Prior(const Vector& relevance);

  // The weights of the linear model: four shared ones, then three per dimension.
  const Vector& weights() const { return weights_; }

  // Returns the log variance of the subspace with these levels, without offsets.
  double compute_log_variance(const MultiIndex& levels) const;
  // Returns the change of that log variance when `dimension` goes from level - 1 to `level`.
  double compute_level_increment(std::int32_t dimension, std::int32_t level) const;
  // Returns the variance of each function of `hierarchy`, including its offsets.
  Vector compute_variances(const Hierarchy& hierarchy) const;

  // Takes Newton steps on the weights and on the offsets in `hierarchy` towards the maximum of the
  // evidence. `posterior` must belong to the current variances. Throws std::invalid_argument if the
  // Hessian is not positive definite, which implies that `posterior` is not finite.
  void update(Hierarchy& hierarchy, const Posterior& posterior, Executor& executor);

  // Returns the expected offset of a subspace, given the mean offset of its parents. The expected
  // offset of a function is that mean itself.
  static double compute_inherited_offset(double mean_parent_offset);

 private:
  struct EvidenceModel;
  void update_weights(Hierarchy& hierarchy, EvidenceModel& evidence, Executor& executor);
  static void update_function_offsets(Hierarchy& hierarchy, EvidenceModel& evidence);

  Vector means_, precisions_;  // the hyperprior of the weights
  Vector weights_;
};

}  // namespace sgct
