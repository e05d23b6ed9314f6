// Evaluation of hierarchical terms. At most one function of such a term is nonzero at each row.
#pragma once

#include <functional>

#include "core/tile.h"

namespace sgct {

// Called as visit(term, indices, values). At row i of the tile, the term's active function has the
// index indices[i], and values[i] is its value times row_scales[i]. `indices` is null if the term
// has only one function. Both arrays are valid only during the call.
using TermVisitor = std::function<void(Index, const std::int32_t*, const double*)>;

// Calls `visit` once per term of `space`, on the loaded rows of `tile`. Each node of the prefix
// tree costs one multiplication per row. Different terms may be visited concurrently. Throws
// std::invalid_argument if an axis is nodal with two or more knots.
void traverse_terms(const Space& space, const Tile& tile, const double* row_scales,
                    Executor& executor, const TermVisitor& visit);

// The second sum that compute_function_sums returns for a function phi, with the row weights w.
enum class SumType : std::uint8_t {
  kSquares,  // the sum of w * phi^2
  kSupport,  // the sum of w over the rows where phi is nonzero
};

// Returns a row-major array of shape (space.size(), 2): for each function phi, the sum of
// w * phi * target and the sum that `sum_type` selects. Both are additive over chunks of rows.
// Throws std::invalid_argument if `rows` has no targets, or as traverse_terms does.
Vector compute_function_sums(const Space& space, const RowBatch& rows, SumType sum_type,
                             Executor& executor);

}  // namespace sgct
