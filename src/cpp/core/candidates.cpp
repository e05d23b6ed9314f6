// Finds and ranks the basis functions that an adaptive sparse grid model may add next.
//
// - A *function* is a tensor product of 1-D basis functions. It is *selected* if it is in the
//   model, that is in Hierarchy::functions.
// - A *subspace* consists of all functions with the same level vector, and a local index identifies
//   a function within it. Levels are stored as (dimension, level) pairs: {(0, 2), (3, 1)} has level
//   2 in dimension 0 and level 1 in dimension 3, and is constant in all others. A subspace *exists*
//   if one of its functions is selected. Its *order* is the number of dimensions that it uses.
// - A *parent* (backward neighbor) of a subspace is one level lower in one dimension, and a
//   *forward neighbor* is one level higher. A function has one parent function in each parent
//   subspace, and is a *child* of those functions.
// - Each coefficient has a Gaussian prior with mean 0. Its log variance is the sum of
//   Prior::compute_log_variance(levels), the `prior_offset` of the subspace, and the `prior_offset`
//   of the function. The offsets are learned corrections. An unselected function, or a subspace
//   that does not exist, inherits its offset from its parents.
// - The *evidence* is the marginal likelihood of the targets under that prior.
//
// In the formulas, phi holds a function's values at the rows, W is the diagonal matrix of the row
// weights, and r holds the residuals of the current model. The searches that use r read it from
// `context.rows.targets`, which holds the residuals in place of the original targets.
#include "core/candidates.h"

#include <cmath>
#include <set>

#include "core/hyperparameters.h"
#include "core/term_traversal.h"

namespace sgct {
namespace {

using namespace hyperparameters;

// find_parentless_functions returns this many functions, plus the rest of the last one's subspace.
constexpr std::size_t kMaxParentlessFunctions = 20;
constexpr std::size_t kMaxParentlessOrder = 3;

// A subspace whose functions are evaluated as candidates.
struct CandidateSubspace {
  MultiIndex levels;
  double prior_offset;
  double log_variance;  // includes prior_offset
};

void sort_by_descending_score(std::vector<Candidate>& candidates) {
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Candidate& a, const Candidate& b) { return a.score > b.score; });
}

// Returns up to `max_subspaces` subspaces of largest prior variance. Eligible are the existing
// subspaces that have unselected functions, and the forward neighbors of existing subspaces that
// lack at most one backward neighbor. Numeric dimensions may exceed max_level by `extra_levels`.
std::vector<CandidateSubspace> select_subspaces(const SearchContext& context, Index max_subspaces,
                                                int extra_levels) {
  const Hierarchy& hierarchy = context.hierarchy;
  const auto dimension_count = static_cast<std::int32_t>(hierarchy.dimensions.size());
  // Below this, a function cannot affect the fit even at 50 times its prior variance, which is the
  // largest of kVarianceMultipliers.
  const double min_log_variance = std::log(0.02 * context.noise_variance / context.rows.row_count);
  struct Refinement {
    double log_variance;
    Index subspace_index;
    std::int32_t dimension;  // whose level is incremented, or -1 for the subspace itself
  };
  // Phase 1: collect each incomplete subspace and each forward neighbor, with a priority.
  std::vector<Refinement> heap;
  for (Index s = 0; s < static_cast<Index>(hierarchy.subspaces.size()); ++s) {
    const auto& subspace = hierarchy.subspaces[s];
    const double base_log_variance = context.prior.compute_log_variance(subspace.levels);
    if (static_cast<Index>(subspace.members.size()) <
        hierarchy.compute_subspace_size(subspace.levels)) {
      // An existing subspace is preferred, because a new one adds a term to every prediction. The
      // bonus affects only this ranking, and not the prior variance of the result.
      heap.push_back({base_log_variance + subspace.prior_offset + kExistingSubspaceBonus, s, -1});
    }
    auto entry = subspace.levels.begin();
    for (std::int32_t dimension = 0; dimension < dimension_count; ++dimension) {
      const bool is_used = entry != subspace.levels.end() && entry->dimension == dimension;
      const int level = is_used ? (entry++)->level : 0;
      // The forward neighbor inherits a fraction of its parents' mean offset. For the ranking, the
      // offset of this one parent approximates that mean.
      const double log_variance = base_log_variance +
                                  context.prior.compute_level_increment(dimension, level + 1) +
                                  Prior::compute_inherited_offset(subspace.prior_offset);
      const DimensionSpec& spec = hierarchy.dimensions[dimension];
      const bool is_extensible = spec.category_count == 0 && spec.max_level > 0;
      const int max_level = spec.max_level + (is_extensible ? extra_levels : 0);
      if (level < max_level && log_variance > min_log_variance) {
        heap.push_back({log_variance, s, dimension});
      }
    }
  }
  // Ties are broken in favor of the smaller subspace index, then of the smaller dimension.
  const auto has_lower_priority = [](const Refinement& a, const Refinement& b) {
    return std::tie(a.log_variance, b.subspace_index, b.dimension) <
           std::tie(b.log_variance, a.subspace_index, a.dimension);
  };
  std::make_heap(heap.begin(), heap.end(), has_lower_priority);

  // Phase 2: take the eligible entries by descending priority. A forward neighbor can be in the
  // heap once per existing parent, so `visited` skips the duplicates.
  std::vector<CandidateSubspace> selected;
  std::set<MultiIndex> visited;
  for (; !heap.empty() && static_cast<Index>(selected.size()) < max_subspaces; heap.pop_back()) {
    std::pop_heap(heap.begin(), heap.end(), has_lower_priority);
    const Refinement& refinement = heap.back();
    const auto& source = hierarchy.subspaces[refinement.subspace_index];
    CandidateSubspace subspace{source.levels, source.prior_offset, 0};
    if (refinement.dimension >= 0) {
      subspace.levels = increment_level(source.levels, refinement.dimension);
      if (hierarchy.compute_subspace_size(subspace.levels) > kMaxSubspaceSize ||
          !visited.insert(subspace.levels).second ||
          hierarchy.find_subspace(subspace.levels) >= 0) {
        continue;
      }
      std::size_t parent_count = 0;
      double offset_sum = 0;
      for (std::size_t entry_index = 0; entry_index < subspace.levels.size(); ++entry_index) {
        const Index parent = hierarchy.find_subspace(decrement_level(subspace.levels, entry_index));
        parent_count += parent >= 0 ? 1 : 0;
        offset_sum += parent >= 0 ? hierarchy.subspaces[parent].prior_offset : 0;
      }
      // There is one parent per entry of `levels`, and at most one may be missing. The inherited
      // offset now uses the mean over all existing parents.
      if (parent_count + 1 < subspace.levels.size()) continue;
      subspace.prior_offset =
          Prior::compute_inherited_offset(offset_sum / static_cast<double>(parent_count));
    }
    subspace.log_variance =
        context.prior.compute_log_variance(subspace.levels) + subspace.prior_offset;
    selected.push_back(std::move(subspace));
  }
  return selected;
}

// Returns the pair (phi'Wr, phi'W phi) for each function phi of the concatenated `subspaces`, where
// r is `rows.targets` (the residuals) and W holds the weights of `rows`. The pairs are interleaved:
// function i has phi'Wr at index 2 * i and phi'W phi at index 2 * i + 1.
Vector compute_subspace_sums(const SearchContext& context, const RowBatch& rows,
                             const std::vector<CandidateSubspace>& subspaces, Executor& executor) {
  std::vector<Term> terms;
  terms.reserve(subspaces.size());
  for (const CandidateSubspace& subspace : subspaces) {
    terms.push_back(context.hierarchy.create_term(subspace.levels));
  }
  return compute_function_sums(Space(context.transforms, terms), rows, SumType::kSquares, executor);
}

// Returns the score of `child`, given its pair of `sums` from compute_subspace_sums. A function phi
// with the prior variance v increases the log evidence by
//   (q^2 v / (1 + s v) - log(1 + s v)) / 2,
// where q = phi'Wr / noise_variance and s = orthogonal_fraction * phi'W phi / noise_variance are
// the quality and sparsity factors of Tipping and Faul (2003). q measures how well phi matches the
// residuals, and s is the precision with which the data would determine its coefficient.
//
// The score is the sum of two parts:
// - The measured gain in excess of `threshold`. Among many candidates some match the noise by
//   chance, so a gain up to `threshold` counts as zero.
// - kExpectedGainWeight times an expected gain, which does not depend on the residuals. It admits a
//   function of large prior variance before its signal is measurable.
double compute_score(const Candidate& child, const double* sums, double noise_variance,
                     double threshold) {
  // Both factors are scaled by the prior variance: `quality` is q^2 v, and `sparsity` is s v.
  // sums[0] is phi'Wr, and sums[1] is phi'W phi.
  const double quality =
      sums[0] * sums[0] / (noise_variance * noise_variance) * child.prior_variance;
  const double sparsity =
      child.orthogonal_fraction * sums[1] / noise_variance * child.prior_variance;
  // v is only an estimate, so `gain` is the maximum over the variances multiplier * v. `penalty` is
  // the negative log density of a log-normal hyperprior on the multiplier, relative to that at 1.
  double gain = 0;
  for (const double multiplier : kVarianceMultipliers) {
    const double fit_gain = quality * multiplier / (1 + multiplier * sparsity) / 2;
    // The other two terms only lower the gain, so their logarithms need not be computed.
    if (fit_gain <= threshold) continue;
    const double penalty = std::log(multiplier) * std::log(multiplier) / kMultiplierPenaltyScale;
    gain = std::max(gain, fit_gain - std::log1p(multiplier * sparsity) / 2 - penalty);
  }
  // The expected gain is a heuristic: log(1 + s v), twice the information that the data would give
  // about the coefficient, times s v / (1 + s v), the degrees of freedom that the function would
  // use.
  return std::max(gain - threshold, 0.0) +
         kExpectedGainWeight * std::log1p(sparsity) * sparsity / (1 + sparsity);
}

// Calls callback(child) for each function of `subspace` that has a selected parent and is not
// selected itself. All fields of `child` except its score are set.
template <typename Callback>
void for_each_child(const Hierarchy& hierarchy, const CandidateSubspace& subspace,
                    Callback callback) {
  const Index size = hierarchy.compute_subspace_size(subspace.levels);
  // Per function of the subspace, sums over its selected parents.
  Vector offset_sums(size), log_fraction_sums(size), parent_counts(size);
  for (std::size_t entry_index = 0; entry_index < subspace.levels.size(); ++entry_index) {
    const Index parent_subspace =
        hierarchy.find_subspace(decrement_level(subspace.levels, entry_index));
    if (parent_subspace < 0) continue;
    const auto indexer = hierarchy.create_indexer(subspace.levels, entry_index);
    for (const auto& [local_index, function_index] : hierarchy.subspaces[parent_subspace].members) {
      const Hierarchy::Function& parent = hierarchy.functions[function_index];
      for (Index k = 0; k < indexer.child_count; ++k) {
        const Index child_index = indexer.get_child(local_index, k);
        offset_sums[child_index] += parent.prior_offset;
        log_fraction_sums[child_index] += parent.log_orthogonal_fraction;
        ++parent_counts[child_index];
      }
    }
  }
  // A parent count of 0 makes the loop below skip the functions that are already selected.
  if (const Index existing = hierarchy.find_subspace(subspace.levels); existing >= 0) {
    for (const auto& [local_index, function_index] : hierarchy.subspaces[existing].members) {
      parent_counts[local_index] = 0;
    }
  }
  Candidate child{subspace.levels, 0, subspace.prior_offset, 0};
  for (; child.local_index < size; ++child.local_index) {
    const double parent_count = parent_counts[child.local_index];
    if (parent_count == 0) continue;
    child.function_offset = offset_sums[child.local_index] / parent_count;
    child.prior_variance = std::exp(subspace.log_variance + child.function_offset);
    // orthogonal_fraction is the fraction of the child's squared norm that the selected functions
    // cannot represent. The exact value costs as much as adding the function, so it is estimated as
    // the geometric mean of the parents' fractions, times an empirical factor of 2.
    child.orthogonal_fraction =
        std::min(1.0, 2 * std::exp(log_fraction_sums[child.local_index] / parent_count));
    callback(child);
  }
}

// Returns the subspaces of up to kMaxParentlessOrder dimensions, by increasing sum of levels. Once
// there are `max_subspaces`, only 1-D subspaces are added.
std::vector<CandidateSubspace> enumerate_low_order_subspaces(const SearchContext& context,
                                                             Index max_subspaces) {
  const Hierarchy& hierarchy = context.hierarchy;
  const auto dimension_count = static_cast<std::int32_t>(hierarchy.dimensions.size());
  const Index max_size = std::clamp<Index>(context.rows.row_count / 4, 1, kMaxSubspaceSize);
  std::vector<CandidateSubspace> subspaces;
  for (std::vector<MultiIndex> frontier{{}}; !frontier.empty();) {
    std::vector<MultiIndex> next_frontier;
    for (const MultiIndex& levels : frontier) {
      // Incrementing only the last dimension or a later one generates each multi-index once.
      const std::int32_t first_dimension = levels.empty() ? 0 : levels.back().dimension;
      for (std::int32_t dimension = first_dimension; dimension < dimension_count; ++dimension) {
        const bool is_univariate = levels.empty() || levels.front().dimension == dimension;
        if (!is_univariate && static_cast<Index>(subspaces.size()) >= max_subspaces) break;
        MultiIndex child = increment_level(levels, dimension);
        if (child.size() > kMaxParentlessOrder ||
            child.back().level > hierarchy.dimensions[dimension].max_level ||
            hierarchy.compute_subspace_size(child) > max_size) {
          continue;
        }
        subspaces.push_back({child, 0, context.prior.compute_log_variance(child)});
        next_frontier.push_back(std::move(child));
      }
    }
    frontier = std::move(next_frontier);
  }
  return subspaces;
}

}  // namespace

// This is the regular search: it scores the children of the selected functions on the residuals.
std::vector<Candidate> find_children(const SearchContext& context, Index max_subspaces,
                                     double threshold, Executor& executor) {
  const std::vector<CandidateSubspace> subspaces = select_subspaces(context, max_subspaces, 0);
  const Vector sums = compute_subspace_sums(context, context.rows, subspaces, executor);
  std::vector<Candidate> candidates;
  // Points to the pair (phi'Wr, phi'W phi) of the first function of the current subspace.
  const double* subspace_sums = sums.data();
  for (const CandidateSubspace& subspace : subspaces) {
    for_each_child(context.hierarchy, subspace, [&](Candidate& child) {
      child.score = compute_score(child, subspace_sums + 2 * child.local_index,
                                  context.noise_variance, threshold);
      if (child.score > kMinScore) candidates.push_back(child);
    });
    subspace_sums += 2 * context.hierarchy.compute_subspace_size(subspace.levels);
  }
  sort_by_descending_score(candidates);
  return candidates;
}

// Ranks the children of the selected functions by prior variance alone. Their purpose is not to
// improve the fit, but to let the posterior represent the uncertainty about what the model omits.
// That includes detail finer than the data can determine, hence the levels above max_level.
std::vector<Candidate> find_largest_variance_functions(const SearchContext& context,
                                                       Index max_subspaces) {
  constexpr int kExtraLevels = 2;
  std::vector<Candidate> candidates;
  for (const CandidateSubspace& subspace : select_subspaces(context, max_subspaces, kExtraLevels)) {
    for_each_child(context.hierarchy, subspace, [&](Candidate& child) {
      child.score = child.prior_variance;
      candidates.push_back(child);
    });
  }
  sort_by_descending_score(candidates);
  return candidates;
}

// Finds signal that find_children cannot reach because the functions' ancestors have no gain, as
// for x1 * x2 * x3 or a high-frequency sine. Each low-order subspace gets a chi-square test of
// whether its functions correlate with the residuals, whether or not their parents are selected.
// The functions of a significant subspace share one score, the negative log of its p-value bound.
std::vector<Candidate> find_parentless_functions(const SearchContext& context, Executor& executor) {
  const RowBatch& rows = context.rows;
  // The cost is proportional to rows times subspaces. These limits on it are empirical.
  const Index max_subspaces = std::clamp<Index>(20'000'000 / rows.row_count, 500, 2000);
  const std::vector<CandidateSubspace> subspaces =
      enumerate_low_order_subspaces(context, max_subspaces);
  const Vector sums = compute_subspace_sums(context, rows, subspaces, executor);
  // Under heteroscedastic noise, the variance of phi'Wr is the sum of (w r phi)^2 and not
  // noise_variance * phi'W phi. The test uses the larger of the two, because under skewed noise all
  // residuals in the support of a function are often small and of equal sign.
  Vector squared_residuals(rows.row_count);
  for (Index i = 0; i < rows.row_count; ++i) {
    squared_residuals[i] = std::pow(rows.get_weight(i) * rows.targets[i], 2);
  }
  // With (w r)^2 as the weights, the second entry of each pair is that sum of (w r phi)^2.
  RowBatch reweighted_rows = rows;
  reweighted_rows.weights = squared_residuals.data();
  const Vector robust_sums = compute_subspace_sums(context, reweighted_rows, subspaces, executor);
  // A significance level of 1% over all subspaces, by the Bonferroni correction.
  const double log_significance = std::log(0.01 / static_cast<double>(subspaces.size() + 1));

  std::vector<Candidate> candidates;
  Index first_position = 0;  // the index of the current subspace's first pair in `sums`
  for (const CandidateSubspace& subspace : subspaces) {
    const Index size = context.hierarchy.compute_subspace_size(subspace.levels);
    double chi_square = 0, degrees_of_freedom = 0, squared_coefficient_sum = 0;
    for (Index i = first_position; i < first_position + size; ++i) {
      const double projection = sums[2 * i], squared_norm = sums[2 * i + 1];
      const double robust_variance = robust_sums[2 * i + 1];
      if (!(robust_variance > 0 && squared_norm > 0)) continue;
      chi_square += projection * projection /
                    std::max(robust_variance, context.noise_variance * squared_norm);
      squared_coefficient_sum += std::pow(projection / squared_norm, 2);
      ++degrees_of_freedom;
    }
    // Chernoff's bound on the upper tail of the chi-square distribution.
    const double log_p_value = (degrees_of_freedom - chi_square +
                                degrees_of_freedom * std::log(chi_square / degrees_of_freedom)) /
                               2;
    if (chi_square > degrees_of_freedom && log_p_value < log_significance) {
      // This offset makes the prior variance equal to the mean square of the coefficients, each of
      // which is estimated separately as phi'Wr / phi'W phi.
      const double subspace_offset =
          std::log(squared_coefficient_sum / degrees_of_freedom) - subspace.log_variance;
      for (Index local_index = 0; local_index < size; ++local_index) {
        // A function with phi'W phi = 0 is zero on all weighted rows, and is omitted.
        if (sums[2 * (first_position + local_index) + 1] > 0) {
          candidates.push_back(
              {subspace.levels, local_index, subspace_offset, 0, 0, 1, -log_p_value});
        }
      }
    }
    first_position += size;
  }
  sort_by_descending_score(candidates);
  // Most later subspaces are significant only through their correlation with the first few.
  std::size_t kept_count = std::min(kMaxParentlessFunctions, candidates.size());
  while (kept_count < candidates.size() &&
         candidates[kept_count].score == candidates[kept_count - 1].score) {
    ++kept_count;
  }
  candidates.resize(kept_count);
  return candidates;
}

}  // namespace sgct
