// Brute-force nearest neighbor search. In many dimensions, no tree is faster.
#pragma once

#include "core/row_batch.h"

namespace sgct {

// Returns a row-major array of shape (query_count, neighbor_count): for each of the first
// `query_count` rows, the indices of the nearest other rows, by increasing distance.
//
// The squared distance is the sum of scales[j]^2 times the squared difference in column j, which is
// 0 or 1 if is_categorical[j]. It is computed in single precision. All values must be finite.
//
// Throws std::invalid_argument unless `scales` and `is_categorical` have one entry per column,
// 0 <= query_count <= rows.row_count, and 0 < neighbor_count < rows.row_count.
std::vector<Index> find_nearest_rows(const RowBatch& rows, const Vector& scales,
                                     const std::vector<bool>& is_categorical, Index query_count,
                                     Index neighbor_count, Executor& executor);

}  // namespace sgct
