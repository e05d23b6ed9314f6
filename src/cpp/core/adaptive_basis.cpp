// Bayesian ridge regression on a growing set of hierarchical basis functions.
//
// - The *active rows* are the prefix of the stored rows that is fitted.
// - B holds the functions' values at those rows, W the row weights, y the targets and r the
//   residuals. The coefficients alpha solve A alpha = B'Wy, where A = B'WB + diag(ridges).
// - A function's *ridge* is the noise variance divided by its prior variance, and its *gamma* in
//   [0, 1] is its effective degrees of freedom, 1 - ridge * (A^-1)_ii.
#include "core/adaptive_basis.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "core/expansion.h"
#include "core/gram.h"
#include "core/hyperparameters.h"
#include "core/term_traversal.h"

namespace sgct {

using hyperparameters::kFloat64FunctionCount;
using hyperparameters::kMinNoiseVariance;
using hyperparameters::kSubsamplingWeight;

AdaptiveBasisSolver::AdaptiveBasisSolver(const std::vector<FeatureTransform>& transforms,
                                         std::vector<DimensionSpec> dimensions,
                                         const Vector& relevance, int initial_level,
                                         Index max_functions, const RowBatch& rows,
                                         Executor& executor)
    : transformed_values_(rows.row_count * transforms.size()),
      weights_(rows.row_count),
      hierarchy_(std::move(dimensions)),
      prior_(relevance) {
  const auto dimension_count = static_cast<std::int32_t>(transforms.size());
  rows.require_targets();
  require(rows.row_count > 0, "rows is empty; expected at least 1 row");
  require_size("dimensions", hierarchy_.dimensions, dimension_count);
  require_size("relevance", relevance, dimension_count);
  targets_.assign(rows.targets, rows.targets + rows.row_count);
  for (Index i = 0; i < rows.row_count; ++i) weights_[i] = rows.get_weight(i);
  apply_transforms(transforms, rows, transformed_values_.data(), nullptr, executor);

  // The initial functions are the constant and the low levels of each relevant dimension.
  hierarchy_.add_function({}, 0, 0, 0);
  for (std::int32_t dimension = 0; dimension < dimension_count; ++dimension) {
    const DimensionSpec& spec = hierarchy_.dimensions[dimension];
    // The stored values are already transformed, so later evaluations use an identity transform.
    const double upper_bound = std::max<double>(spec.category_count, 1);
    identity_transforms_.push_back({dimension, {0, 1}, {0, 1}, 0, upper_bound, 0.5});
    const int max_level = relevance[dimension] >= 0 ? std::min(initial_level, spec.max_level) : 0;
    for (int level = 1; level <= max_level; ++level) {
      const MultiIndex levels{{dimension, level}};
      const Index subspace_size = hierarchy_.compute_subspace_size(levels);
      for (Index i = 0; i < subspace_size && hierarchy_.size() < max_functions; ++i) {
        hierarchy_.add_function(levels, i, 0, 0);
      }
    }
  }
  posterior_.coefficients.resize(hierarchy_.size());
}

RowBatch AdaptiveBasisSolver::get_rows(Index begin, Index end) const {
  const auto stored_row_count = static_cast<Index>(targets_.size());
  require(0 <= begin && begin <= end && end <= stored_row_count, "the row range [", begin, ", ",
          end, ") is invalid; expected 0 <= begin <= end <= ", stored_row_count);
  RowBatch rows;
  rows.data = transformed_values_.data() + begin;
  rows.row_count = end - begin;
  rows.column_count = static_cast<Index>(identity_transforms_.size());
  rows.row_stride = 1;
  rows.column_stride = stored_row_count;
  rows.targets = targets_.data() + begin;
  rows.weights = weights_.data() + begin;
  return rows;
}

RowBatch AdaptiveBasisSolver::get_active_rows(const Vector& targets) const {
  RowBatch rows = get_rows(0, active_row_count_);
  rows.targets = targets.data();
  return rows;
}

// Returns the index of the first function whose equations may use single precision. Its relative
// error of about 1e-7 is acceptable only if the noise variance and all pivots are well above that.
// The thresholds are empirical.
Index AdaptiveBasisSolver::first_float32() const {
  const bool allows_float32 = noise_variance_ > 1e-3 && min_relative_pivot_ > 1e-6 &&
                              hierarchy_.size() > 2 * kFloat64FunctionCount;
  return allows_float32 ? kFloat64FunctionCount : hierarchy_.size();
}

void AdaptiveBasisSolver::set_row_count(Index row_count) {
  const auto stored_row_count = static_cast<Index>(targets_.size());
  require(active_row_count_ <= row_count && row_count <= stored_row_count, "row_count=", row_count,
          " is out of range; expected ", active_row_count_, " to ", stored_row_count);
  active_row_count_ = row_count;
}

// Starts a step of iteratively reweighted least squares. The weights change, so the next solve
// reassembles the equations.
void AdaptiveBasisSolver::reweight(const Vector& residuals, const Vector& weights,
                                   Executor& executor) {
  require_size("residuals", residuals, active_row_count_);
  require_size("weights", weights, active_row_count_);
  const Vector predictions = predict(0, active_row_count_, executor);
  for (Index i = 0; i < active_row_count_; ++i) targets_[i] = predictions[i] + residuals[i];
  std::copy(weights.begin(), weights.end(), weights_.begin());
  is_reweighted_ = true;
  assembled_row_count_ = 0;
}

// A `fixed_variance` of 0 keeps the current estimate, and replaces only its inflation factor.
void AdaptiveBasisSolver::set_noise(double fixed_variance, double inflation) {
  noise_variance_ =
      (fixed_variance > 0 ? fixed_variance : noise_variance_ / noise_inflation_) * inflation;
  fixed_noise_variance_ = fixed_variance;
  noise_inflation_ = inflation;
}

// Updates equations_ incrementally: first with the new functions on the rows that it already
// contains, then with all functions on the newly active rows.
void AdaptiveBasisSolver::extend_equations(Executor& executor) {
  const auto first_new = static_cast<Index>(equations_.rhs.size());
  const Space space = create_space();
  const std::vector<Index> positions = hierarchy_.compute_positions();
  if (first_new < hierarchy_.size()) {
    const RowBatch assembled_rows = get_rows(0, assembled_row_count_);
    equations_.append(assemble_normal_equations(space, positions, first_new, first_float32(),
                                                assembled_rows, executor));
  }
  if (assembled_row_count_ == active_row_count_) return;
  const RowBatch new_rows = get_rows(assembled_row_count_, active_row_count_);
  equations_ += assemble_normal_equations(space, positions, 0, first_float32(), new_rows, executor);
  for (; assembled_row_count_ < active_row_count_; ++assembled_row_count_) {
    const Index i = assembled_row_count_;
    target_squared_norm_ += weights_[i] * targets_[i] * targets_[i];
  }
}

// The Gram matrix G is assembled from a subsample of the rows. With the residuals r of the current
// coefficients a on all active rows, the right-hand side is G a + B'Wr. The error of G therefore
// slows the iteration, but does not change its fixed point.
void AdaptiveBasisSolver::linearize_equations(Executor& executor) {
  // Systematic sampling, with the inclusion probability min(weight / kSubsamplingWeight, 1).
  std::vector<Index> sample_indices;
  Vector sample_weights;
  double cumulative_probability = 0.5;
  for (Index i = 0; i < active_row_count_; ++i) {
    cumulative_probability += std::min(weights_[i] / kSubsamplingWeight, 1.0);
    if (cumulative_probability < 1) continue;
    cumulative_probability -= 1;
    sample_indices.push_back(i);
    sample_weights.push_back(std::max(weights_[i], kSubsamplingWeight));
  }
  // The targets of `sample` are arbitrary, because its right-hand side is replaced below.
  RowBatch sample = get_rows(0, static_cast<Index>(sample_indices.size()));
  Vector sample_values(sample.row_count * sample.column_count);
  for (Index column = 0; column < sample.column_count; ++column) {
    for (Index k = 0; k < sample.row_count; ++k) {
      sample_values[column * sample.row_count + k] =
          transformed_values_[column * sample.column_stride + sample_indices[k]];
    }
  }
  sample.data = sample_values.data();
  sample.column_stride = sample.row_count;
  sample.weights = sample_weights.data();

  const Space space = create_space();
  const std::vector<Index> positions = hierarchy_.compute_positions();
  NormalEquations equations =
      assemble_normal_equations(space, positions, 0, first_float32(), sample, executor);
  const Vector residuals = compute_residuals(executor);
  // sums[2 * p] is phi'Wr and sums[2 * p + 1] is phi'W phi, for the function phi at position p.
  const Vector sums =
      compute_function_sums(space, get_active_rows(residuals), SumType::kSquares, executor);

  const Vector& coefficients = posterior_.coefficients;
  for (Index i = 0; i < hierarchy_.size(); ++i) {
    // The sample may contain none of the rows of a function with a small support.
    equations.clamp_diagonal(i, sums[2 * positions[i] + 1]);
  }
  equations.rhs = equations.multiply_gram(coefficients);
  // y'Wy = a'G a + 2 a'B'Wr + r'Wr.
  target_squared_norm_ = 0;
  for (Index i = 0; i < hierarchy_.size(); ++i) {
    equations.rhs[i] += sums[2 * positions[i]];
    target_squared_norm_ += coefficients[i] * (equations.rhs[i] + sums[2 * positions[i]]);
  }
  for (Index i = 0; i < active_row_count_; ++i) {
    target_squared_norm_ += weights_[i] * residuals[i] * residuals[i];
  }
  equations_ = std::move(equations);
  assembled_row_count_ = active_row_count_;
}

Vector AdaptiveBasisSolver::compute_ridges() const {
  Vector ridges = prior_.compute_variances(hierarchy_);
  for (double& ridge : ridges) ridge = noise_variance_ / ridge;
  return ridges;
}

RidgeFactor& AdaptiveBasisSolver::factorize_equations(Executor& executor) {
  factor_.reset();
  require(active_row_count_ > 0, "no rows are active; call set_row_count with row_count >= 1");
  const bool is_stale = assembled_row_count_ < active_row_count_ ||
                        static_cast<Index>(equations_.rhs.size()) < hierarchy_.size();
  if (is_stale && is_reweighted_) {
    linearize_equations(executor);
  } else if (is_stale) {
    extend_equations(executor);
  }
  return factor_.emplace(equations_.gram.data(), compute_ridges(), executor);
}

void AdaptiveBasisSolver::solve(bool learn_hyperparameters, Executor& executor) {
  RidgeFactor& factor = factorize_equations(executor);
  posterior_.coefficients = factor.solve(equations_.rhs.data(), executor);
  // At the solution alpha, r'Wr = y'Wy - alpha'(B'Wy + diag(ridges) alpha).
  double residual_squared_norm = target_squared_norm_;
  for (Index i = 0; i < hierarchy_.size(); ++i) {
    const double alpha = posterior_.coefficients[i];
    residual_squared_norm -= alpha * (equations_.rhs[i] + factor.ridges()[i] * alpha);
  }
  training_error_ = residual_squared_norm / static_cast<double>(active_row_count_);
  if (learn_hyperparameters) update_hyperparameters(factor, executor);
}

// Updates the gammas, the orthogonal fractions, the noise variance and the prior after a solve.
void AdaptiveBasisSolver::update_hyperparameters(RidgeFactor& factor, Executor& executor) {
  const Vector ridges = compute_ridges();
  posterior_.degrees_of_freedom = factor.compute_degrees_of_freedom(executor);
  const Vector& gammas = posterior_.degrees_of_freedom;
  min_relative_pivot_ = 1;
  for (Index i = 0; i < hierarchy_.size(); ++i) {
    // The pivot 1 / (A^-1)_ii = ridge / (1 - gamma) is the part of the function's squared norm that
    // remains after all other functions are eliminated.
    const double gamma = std::min(gammas[i], 1 - 1e-9);
    const double relative_pivot = ridges[i] / (1 - gamma) / (equations_.get_diagonal(i) + 1e-300);
    min_relative_pivot_ = std::min(min_relative_pivot_, relative_pivot);
    // pivot * gamma = pivot - ridge, so this is the fraction of the squared norm that the other
    // functions cannot represent. The lower bound keeps its logarithm finite.
    hierarchy_.functions[i].log_orthogonal_fraction =
        std::log(std::clamp(relative_pivot * gamma, 1e-4, 1.0));
  }
  const auto row_count = static_cast<double>(active_row_count_);
  const double residual_degrees_of_freedom =
      std::max(row_count - std::accumulate(gammas.begin(), gammas.end(), 0.0), 1.0);
  const double estimated_variance =
      std::max(training_error_ * row_count / residual_degrees_of_freedom, kMinNoiseVariance);
  noise_variance_ =
      (fixed_noise_variance_ > 0 ? fixed_noise_variance_ : estimated_variance) * noise_inflation_;
  prior_.update(hierarchy_, posterior_, executor);
}

void AdaptiveBasisSolver::damp(const Vector& previous_coefficients, double step_size) {
  for (std::size_t i = 0; i < posterior_.coefficients.size(); ++i) {
    const double previous = i < previous_coefficients.size() ? previous_coefficients[i] : 0.0;
    posterior_.coefficients[i] = previous + step_size * (posterior_.coefficients[i] - previous);
  }
}

Vector AdaptiveBasisSolver::predict(Index begin, Index end, Executor& executor) const {
  const RowBatch rows = get_rows(begin, end);
  Vector predictions(rows.row_count);
  const Expansion expansion(create_space(), hierarchy_.compute_positions(),
                            posterior_.coefficients);
  expansion.predict(rows, predictions.data(), executor);
  return predictions;
}

// Transforms standard normal `samples` in place to the posterior covariance noise_variance_ * A^-1.
// The factor of the last solve is reused unless the functions have changed.
void AdaptiveBasisSolver::sample_errors(double* samples, Index sample_count, Executor& executor) {
  RidgeFactor& factor =
      factor_ && factor_->size() == hierarchy_.size() ? *factor_ : factorize_equations(executor);
  factor.correlate_samples(samples, sample_count);
  const double noise_std = std::sqrt(noise_variance_);
  for (Index k = 0; k < sample_count * hierarchy_.size(); ++k) samples[k] *= noise_std;
}

Vector AdaptiveBasisSolver::compute_residuals(Executor& executor) const {
  Vector residuals = predict(0, active_row_count_, executor);
  for (Index i = 0; i < active_row_count_; ++i) residuals[i] = targets_[i] - residuals[i];
  return residuals;
}

// Adds up to `max_count` of the first candidates with zero coefficients, and returns their number.
Index AdaptiveBasisSolver::add_candidates(Index max_count,
                                          const std::vector<Candidate>& candidates) {
  const Index previous_size = hierarchy_.size();
  for (const Candidate& candidate : candidates) {
    if (hierarchy_.size() - previous_size >= max_count) break;
    hierarchy_.add_function(candidate.levels, candidate.local_index, candidate.subspace_offset,
                            candidate.function_offset);
  }
  posterior_.coefficients.resize(hierarchy_.size());
  return hierarchy_.size() - previous_size;
}

std::vector<Candidate> AdaptiveBasisSolver::find_children(Index max_subspaces, double threshold,
                                                          Executor& executor) const {
  const Vector residuals = compute_residuals(executor);
  const RowBatch rows = get_active_rows(residuals);
  const SearchContext context{hierarchy_, prior_, identity_transforms_, rows, noise_variance_};
  return sgct::find_children(context, max_subspaces, threshold, executor);
}

Index AdaptiveBasisSolver::add_children(Index max_count, Index max_subspaces, double threshold,
                                        Executor& executor) {
  return add_candidates(max_count, find_children(max_subspaces, threshold, executor));
}

Index AdaptiveBasisSolver::add_parentless_functions(Index max_count, Executor& executor) {
  const Vector residuals = compute_residuals(executor);
  const RowBatch rows = get_active_rows(residuals);
  const SearchContext context{hierarchy_, prior_, identity_transforms_, rows, noise_variance_};
  return add_candidates(max_count, find_parentless_functions(context, executor));
}

Index AdaptiveBasisSolver::add_largest_variance_functions(Index max_count, Executor& executor) {
  executor.check_cancellation();
  const RowBatch rows = get_rows(0, active_row_count_);
  const SearchContext context{hierarchy_, prior_, identity_transforms_, rows, noise_variance_};
  return add_candidates(max_count, find_largest_variance_functions(context, max_count));
}

void AdaptiveBasisSolver::truncate(Index function_count) {
  require(function_count >= 1 && function_count <= hierarchy_.size(),
          "function_count=", function_count, " is out of range; expected 1 to ", hierarchy_.size());
  if (function_count < hierarchy_.size()) factor_.reset();
  hierarchy_.truncate(function_count);
  posterior_.coefficients.resize(function_count);
  equations_.resize(std::min<Index>(function_count, equations_.rhs.size()));
}

}  // namespace sgct
