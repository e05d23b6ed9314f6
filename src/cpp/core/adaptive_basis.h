// Bayesian ridge regression on a growing set of hierarchical functions. The refinement loop that
// calls it is in Python.
#pragma once

#include <optional>

#include "core/candidates.h"
#include "core/normal_equations.h"
#include "core/ridge.h"

namespace sgct {

// Stores the rows, the selected functions, their normal equations, the prior and the posterior. It
// fits a prefix of the rows, the *active rows*.
//
// After a change of the active rows or of the functions, call solve() before reading the posterior.
// After an exception, such as a timeout, the coefficients of the last solve remain valid. Not
// thread-safe.
class AdaptiveBasisSolver {
 public:
  // Copies `rows`, transformed by one transform per dimension. The targets should be standardized.
  // `relevance` is the argument of Prior. Initially no row is active, and the functions are the
  // constant and the levels 1 to `initial_level` of each dimension with a non-negative relevance,
  // up to `max_functions` in total. Throws std::invalid_argument if `rows` is empty or has no
  // targets, a transform is invalid, or the three sizes differ.
  AdaptiveBasisSolver(const std::vector<FeatureTransform>& transforms,
                      std::vector<DimensionSpec> dimensions, const Vector& relevance,
                      int initial_level, Index max_functions, const RowBatch& rows,
                      Executor& executor);

  // Makes the first `row_count` rows active. Throws std::invalid_argument if `row_count` is less
  // than before or exceeds the stored rows.
  void set_row_count(Index row_count);

  // Prepares one step of iteratively reweighted least squares: the next solve fits the current
  // predictions plus `residuals`, with these `weights` of mean 1. Throws std::invalid_argument
  // unless both have one entry per active row.
  void reweight(const Vector& residuals, const Vector& weights, Executor& executor);

  // Sets the noise variance of the evidence to `fixed_variance`, or, if that is zero, to the
  // estimate from the residuals. Either is multiplied by `inflation`, to allow for correlated rows.
  void set_noise(double fixed_variance, double inflation);

  // Solves for the coefficients. If `learn_hyperparameters`, then updates the noise variance and
  // the prior. Throws std::invalid_argument if no row is active.
  void solve(bool learn_hyperparameters, Executor& executor);

  // Returns the candidates from which add_children selects, by descending score.
  std::vector<Candidate> find_children(Index max_subspaces, double threshold,
                                       Executor& executor) const;

  // Each adds the first `max_count` results of the corresponding search in candidates.h, with zero
  // coefficients, and returns the number of added functions. At least one row must be active.
  Index add_children(Index max_count, Index max_subspaces, double threshold, Executor& executor);
  Index add_parentless_functions(Index max_count, Executor& executor);
  Index add_largest_variance_functions(Index max_count, Executor& executor);

  // Removes all but the first `function_count` functions. Throws std::invalid_argument unless
  // 1 <= function_count <= hierarchy().size().
  void truncate(Index function_count);

  // Replaces the coefficients c by previous + step_size * (c - previous), where `previous` is
  // `previous_coefficients` padded with zeros.
  void damp(const Vector& previous_coefficients, double step_size);

  // Returns the predictions for the stored rows [begin, end), active or not. Throws
  // std::invalid_argument if the range is out of bounds.
  Vector predict(Index begin, Index end, Executor& executor) const;

  // Transforms standard normal `samples`, row-major with the shape (sample_count, functions), in
  // place into posterior samples of the coefficients minus their mean. Throws std::invalid_argument
  // if the normal equations are singular.
  void sample_errors(double* samples, Index sample_count, Executor& executor);

  // Returns the ridge of each function: the noise variance divided by its prior variance.
  Vector compute_ridges() const;

  const Hierarchy& hierarchy() const { return hierarchy_; }
  const Prior& prior() const { return prior_; }
  const Posterior& posterior() const { return posterior_; }
  // Includes the inflation factor.
  double noise_variance() const { return noise_variance_; }
  // The weighted mean squared residual of the active rows at the last solve.
  double training_error() const { return training_error_; }
  // The index of the first function for which single precision suffices (see gram.h).
  Index first_float32() const;

 private:
  Space create_space() const { return {identity_transforms_, hierarchy_.create_terms()}; }
  // Returns a view of the stored rows [begin, end).
  RowBatch get_rows(Index begin, Index end) const;
  // Returns a view of the active rows with `targets` instead of the stored targets.
  RowBatch get_active_rows(const Vector& targets) const;
  Vector compute_residuals(Executor& executor) const;
  Index add_candidates(Index max_count, const std::vector<Candidate>& candidates);
  // Adds the new functions and the newly active rows to the equations.
  void extend_equations(Executor& executor);
  // Reassembles the equations of a reweighted problem around the current coefficients.
  void linearize_equations(Executor& executor);
  // Updates the equations by one of the two methods above, and factorizes them.
  RidgeFactor& factorize_equations(Executor& executor);
  // Updates the degrees of freedom, the orthogonal fractions, the noise variance and the prior.
  void update_hyperparameters(RidgeFactor& factor, Executor& executor);

  std::vector<FeatureTransform> identity_transforms_;
  Vector transformed_values_;  // shape (dimensions, rows)
  Vector targets_, weights_;
  Index active_row_count_ = 0;
  bool is_reweighted_ = false;

  Hierarchy hierarchy_;
  Prior prior_;
  NormalEquations equations_;
  Index assembled_row_count_ = 0;   // the number of rows that equations_ contains
  double target_squared_norm_ = 0;  // y'Wy over those rows

  std::optional<RidgeFactor> factor_;  // of the last solve; reset when functions are removed
  Posterior posterior_;
  double training_error_ = 1;
  double noise_variance_ = 0.3, fixed_noise_variance_ = 0, noise_inflation_ = 1;
  // The minimum over the functions of the pivot that a function would have if it were eliminated
  // last, divided by its squared norm.
  double min_relative_pivot_ = 0;
};

}  // namespace sgct
