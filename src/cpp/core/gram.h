// Assembly of the normal equations of a set of hierarchical functions.
#pragma once

#include "core/normal_equations.h"
#include "core/space.h"

namespace sgct {

// Returns the rows [first_new, positions.size()) of the normal equations of the functions at
// `positions`. The result is additive over chunks of rows.
//
// For the equations from index `first_float32` on, the products within a block of rows are computed
// in single precision. That is twice as fast, with an error of about 1e-7 relative to the norms of
// the functions.
//
// Throws std::invalid_argument if `rows` has no targets, `first_new` or a position is out of range,
// a position is repeated, or an axis is nodal with two or more knots.
NormalEquations assemble_normal_equations(const Space& space, const std::vector<Index>& positions,
                                          Index first_new, Index first_float32,
                                          const RowBatch& rows, Executor& executor);

}  // namespace sgct
