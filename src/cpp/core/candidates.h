// Searches for the functions that an adaptive basis adds next.
#pragma once

#include "core/prior.h"

namespace sgct {

// A function that may be added. Its first four fields are the arguments of Hierarchy::add_function.
struct Candidate {
  MultiIndex levels;
  Index local_index;
  double subspace_offset, function_offset;
  double prior_variance = 0;
  // The estimated fraction of its squared norm that is orthogonal to the selected functions.
  double orthogonal_fraction = 1;
  double score = 0;
};

// The inputs of a search.
struct SearchContext {
  const Hierarchy& hierarchy;
  const Prior& prior;
  const std::vector<FeatureTransform>& transforms;
  const RowBatch& rows;  // its targets are the residuals, and its weights have mean 1
  double noise_variance;
};

// Returns children of selected functions, by descending score. The score is the log evidence gain
// in excess of `threshold`, which prevents the selection of noise, plus a fraction of the gain that
// is expected under the prior. Only the `max_subspaces` subspaces of largest prior variance are
// evaluated.
std::vector<Candidate> find_children(const SearchContext& context, Index max_subspaces,
                                     double threshold, Executor& executor);

// Returns children of selected functions by descending prior variance, without reading the
// residuals. Numeric dimensions may exceed their max_level by 2. These functions represent the
// uncertainty about what the model omits.
std::vector<Candidate> find_largest_variance_functions(const SearchContext& context,
                                                       Index max_subspaces);

// Returns the functions of those low-order subspaces in which the residuals are significantly
// larger than noise, most significant first, whether or not their parents are selected. This finds
// targets such as x1 * x2 * x3 or a high-frequency sine, for which no child has a gain.
std::vector<Candidate> find_parentless_functions(const SearchContext& context, Executor& executor);

}  // namespace sgct
