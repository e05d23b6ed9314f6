// Learns the prior variance of each basis function by maximizing the evidence (marginal
// likelihood).
//
// - A *subspace* consists of all functions with the same level in each dimension. Its *parents* are
//   one level lower in one dimension, and a function has one parent function in each of them.
// - A function's log variance is a linear model in its subspace's features, with the *weights* as
//   coefficients, plus one *offset* for the subspace and one for the function. The weights have a
//   Gaussian hyperprior, and each offset is shrunk towards the offsets of its parents.
#include "core/prior.h"

#include <array>
#include <cmath>

#include "core/cholesky.h"
#include "core/hyperparameters.h"

namespace sgct {
namespace {

using namespace hyperparameters;

// Weight 0 is the intercept. A dimension has three features: whether it is used, whether its level
// is at least 2, and its number of levels above 2. Weights 1 to 3 apply to the sums of these
// features over all dimensions. Three weights for each dimension follow.
constexpr Index kSharedWeightCount = 4;

// One entry of the sparse feature vector of a subspace.
struct PriorFeature {
  Index weight_index;
  double value;
};

// Returns the feature vector of the subspace with these levels.
std::vector<PriorFeature> compute_features(const MultiIndex& levels) {
  std::vector<PriorFeature> features{{0, 1}, {1, 0}, {2, 0}, {3, 0}};
  for (const DimensionLevel& entry : levels) {
    const std::array<double, 3> values{1.0, entry.level >= 2 ? 1.0 : 0.0, entry.level - 2.0};
    for (Index k = 0; k < 3 && values[k] > 0; ++k) {
      features[1 + k].value += values[k];
      features.push_back({kSharedWeightCount + 3 * Index{entry.dimension} + k, values[k]});
    }
  }
  return features;
}

double clamp_step(double step) { return std::clamp(step, -kMaxNewtonStep, kMaxNewtonStep); }

}  // namespace

// With the posterior fixed, the negative log evidence is, up to a constant, the sum over the
// functions of (gamma * log v + alpha^2 / v) / 2. Here v is the prior variance, alpha the
// coefficient and gamma the effective degrees of freedom.
struct Prior::EvidenceModel {
  Vector gamma;
  Vector signal;                                    // alpha^2 / v, updated whenever v changes
  std::vector<std::vector<PriorFeature>> features;  // per subspace
  std::vector<std::vector<Index>> subspace_parents, function_parents;

  // Returns the derivative with respect to log v of function i.
  double compute_gradient(Index i) const { return (gamma[i] - signal[i]) / 2; }
  // Returns the mean of the observed second derivative (signal / 2) and the expected (gamma / 2).
  double compute_curvature(Index i) const { return (gamma[i] + signal[i]) / 4; }
};

Prior::Prior(const Vector& relevance) {
  for (const Hyperprior& hyperprior : kSharedHyperpriors) {
    means_.push_back(hyperprior.mean);
    precisions_.push_back(hyperprior.precision);
  }
  for (const double mean : relevance) {
    means_.insert(means_.end(), {mean, 0, 0});
    precisions_.insert(precisions_.end(), kDimensionPrecisions.begin(), kDimensionPrecisions.end());
  }
  weights_ = means_;
}

double Prior::compute_inherited_offset(double mean_parent_offset) {
  return kInheritanceFactor * mean_parent_offset;
}

// Returns the change of the log variance when `dimension` goes from level - 1 to `level`: a shared
// weight plus the dimension's weight. All levels above 2 have the same increment.
double Prior::compute_level_increment(std::int32_t dimension, std::int32_t level) const {
  const Index feature = std::min(level, 3) - 1;
  return weights_[1 + feature] + weights_[kSharedWeightCount + 3 * Index{dimension} + feature];
}

double Prior::compute_log_variance(const MultiIndex& levels) const {
  double log_variance = weights_[0];
  for (const auto& [dimension, level] : levels) {
    const double higher_increments = level >= 2
                                         ? compute_level_increment(dimension, 2) +
                                               (level - 2) * compute_level_increment(dimension, 3)
                                         : 0;
    log_variance += compute_level_increment(dimension, 1) + higher_increments;
  }
  return log_variance;
}

Vector Prior::compute_variances(const Hierarchy& hierarchy) const {
  // These bounds keep each variance and its reciprocal finite.
  constexpr double kMinLogVariance = -80, kMaxLogVariance = 20;
  Vector variances(hierarchy.functions.size(), kConstantVariance);
  for (const auto& subspace : hierarchy.subspaces) {
    if (subspace.levels.empty()) continue;
    const double subspace_log_variance =
        compute_log_variance(subspace.levels) + subspace.prior_offset;
    for (const auto& [local_index, i] : subspace.members) {
      const double log_variance = subspace_log_variance + hierarchy.functions[i].prior_offset;
      variances[i] = std::exp(std::clamp(log_variance, kMinLogVariance, kMaxLogVariance));
    }
  }
  return variances;
}

// Finds the parents of each subspace and function, then alternates between Newton steps on the
// weights and subspace offsets, and on the function offsets. `posterior` stays fixed.
void Prior::update(Hierarchy& hierarchy, const Posterior& posterior, Executor& executor) {
  // `signal` starts as v, and the loop below converts it to alpha^2 / v.
  EvidenceModel evidence{posterior.degrees_of_freedom, compute_variances(hierarchy), {}, {}, {}};
  evidence.function_parents.resize(hierarchy.functions.size());
  for (const auto& subspace : hierarchy.subspaces) {
    evidence.features.push_back(compute_features(subspace.levels));
    auto& parent_subspaces = evidence.subspace_parents.emplace_back();
    for (std::size_t entry_index = 0; entry_index < subspace.levels.size(); ++entry_index) {
      const Index parent_subspace =
          hierarchy.find_subspace(decrement_level(subspace.levels, entry_index));
      if (parent_subspace < 0) continue;
      parent_subspaces.push_back(parent_subspace);
      const auto indexer = hierarchy.create_indexer(subspace.levels, entry_index);
      const auto& parent_members = hierarchy.subspaces[parent_subspace].members;
      for (const auto& [local_index, i] : subspace.members) {
        const auto parent = parent_members.find(indexer.get_parent(local_index));
        if (parent != parent_members.end()) evidence.function_parents[i].push_back(parent->second);
      }
    }
    for (const auto& [local_index, i] : subspace.members) {
      const double alpha = posterior.coefficients[i];
      evidence.signal[i] = alpha * alpha / evidence.signal[i];
      // The variance of the constant is fixed.
      if (subspace.levels.empty()) evidence.signal[i] = evidence.gamma[i] = 0;
    }
  }
  for (int step = 0; step < kNewtonStepCount; ++step) {
    update_weights(hierarchy, evidence, executor);
    update_function_offsets(hierarchy, evidence);
  }
}

// Takes one joint Newton step in the weights w and the subspace offsets. A subspace with the
// features t, the summed gradient g and the summed curvature h has the log variance t'w + offset.
// Its offset has the precision p around the inherited value, so the gradient of the offset is
// q = g + p (offset - inherited). Eliminating the offsets gives
//   (P + sum of t t' p h / (h + p)) dw = P (means - w) - sum of t (g - q h / (h + p)),
// where P is the diagonal precision of the weights. Each offset then changes by
// -(q + h t'dw) / (h + p).
void Prior::update_weights(Hierarchy& hierarchy, EvidenceModel& evidence, Executor& executor) {
  auto& subspaces = hierarchy.subspaces;
  // Only the weights that some subspace uses are unknowns.
  std::vector<Index> unknown_by_weight(weights_.size(), -1), active_weights;
  for (const auto& features : evidence.features) {
    for (const PriorFeature& feature : features) {
      if (unknown_by_weight[feature.weight_index] >= 0) continue;
      unknown_by_weight[feature.weight_index] = static_cast<Index>(active_weights.size());
      active_weights.push_back(feature.weight_index);
    }
  }
  const auto unknown_count = static_cast<Index>(active_weights.size());
  BandMatrix hessian(unknown_count, unknown_count);
  Vector step(unknown_count);  // first the right-hand side, then dw
  for (Index k = 0; k < unknown_count; ++k) {
    const Index weight_index = active_weights[k];
    hessian(k, k) = precisions_[weight_index];
    step[k] = precisions_[weight_index] * (means_[weight_index] - weights_[weight_index]);
  }

  Vector curvatures(subspaces.size()), offset_gradients(subspaces.size());
  for (std::size_t s = 0; s < subspaces.size(); ++s) {
    double gradient = 0, mean_parent_offset = 0;
    for (const auto& [local_index, i] : subspaces[s].members) {
      gradient += evidence.compute_gradient(i);
      curvatures[s] += evidence.compute_curvature(i);
    }
    const auto& parents = evidence.subspace_parents[s];
    for (const Index parent : parents) {
      mean_parent_offset += subspaces[parent].prior_offset / static_cast<double>(parents.size());
    }
    const double deviation =
        subspaces[s].prior_offset - compute_inherited_offset(mean_parent_offset);
    offset_gradients[s] = gradient + kSubspacePrecision * deviation;
    const double curvature_fraction = curvatures[s] / (curvatures[s] + kSubspacePrecision);
    for (const PriorFeature& a : evidence.features[s]) {
      const Index row = unknown_by_weight[a.weight_index];
      step[row] -= a.value * (gradient - curvature_fraction * offset_gradients[s]);
      for (const PriorFeature& b : evidence.features[s]) {
        const Index column = unknown_by_weight[b.weight_index];
        if (column > row) continue;
        hessian(row, column) += a.value * b.value * curvature_fraction * kSubspacePrecision;
      }
    }
  }
  require(hessian.factorize(0, executor), "cannot update the prior: the posterior is not finite");
  hessian.solve(step.data());

  for (Index k = 0; k < unknown_count; ++k) {
    step[k] = clamp_step(step[k]);
    weights_[active_weights[k]] += step[k];
  }
  for (std::size_t s = 0; s < subspaces.size(); ++s) {
    double linear_change = 0;  // t'dw
    for (const PriorFeature& feature : evidence.features[s]) {
      linear_change += feature.value * step[unknown_by_weight[feature.weight_index]];
    }
    const double offset_change = clamp_step(-(offset_gradients[s] + curvatures[s] * linear_change) /
                                            (curvatures[s] + kSubspacePrecision));
    subspaces[s].prior_offset += offset_change;
    const double signal_factor = std::exp(-linear_change - offset_change);
    for (const auto& [local_index, i] : subspaces[s].members) evidence.signal[i] *= signal_factor;
  }
}

// Performs one Gauss-Seidel sweep over the function offsets, from the last function to the first.
// The function of a subspace of size 1 has only the subspace's offset.
void Prior::update_function_offsets(Hierarchy& hierarchy, EvidenceModel& evidence) {
  auto& functions = hierarchy.functions;
  // Per function, the derivatives of its children's penalties, divided by kFunctionPrecision.
  Vector child_gradients(functions.size()), child_curvatures(functions.size());
  for (auto i = static_cast<Index>(functions.size()) - 1; i >= 0; --i) {
    const MultiIndex& levels = hierarchy.subspaces[functions[i].subspace_index].levels;
    if (hierarchy.compute_subspace_size(levels) == 1) continue;
    const auto& parents = evidence.function_parents[i];
    const double parent_weight = parents.empty() ? 0 : 1 / static_cast<double>(parents.size());
    double deviation = functions[i].prior_offset;  // from the mean offset of the parents
    for (const Index parent : parents) deviation -= parent_weight * functions[parent].prior_offset;
    const double gradient =
        evidence.compute_gradient(i) + kFunctionPrecision * (deviation + child_gradients[i]);
    const double curvature =
        evidence.compute_curvature(i) + kFunctionPrecision * (1 + child_curvatures[i]);
    const double step = clamp_step(-gradient / curvature);
    functions[i].prior_offset += step;
    evidence.signal[i] *= std::exp(-step);
    for (const Index parent : parents) {
      child_gradients[parent] -= parent_weight * (deviation + step);
      child_curvatures[parent] += parent_weight * parent_weight;
    }
  }
}

}  // namespace sgct
