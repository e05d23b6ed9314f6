// Spatial partitioning of rows. Only a subset of the basis functions is nonzero in each group.
#pragma once

#include <algorithm>

#include "core/space.h"

namespace sgct {

// A permutation of the rows that makes each group contiguous.
class RowGroups {
 public:
  // Bisects the unit cube along the transforms that separate the most functions, until a group has
  // about `min_group_size` rows. If that would exclude few functions per group, all rows form one
  // group. function_counts[t] is the number of selected functions of term t. rows.order must be
  // null. Throws std::invalid_argument if a bisected transform reads a column that `rows` lacks.
  RowGroups(const Space& space, const std::vector<Index>& function_counts, const RowBatch& rows,
            Index min_group_size, Executor& executor);
  RowGroups(const RowGroups&) = delete;
  RowGroups& operator=(const RowGroups&) = delete;

  // The rows, sorted by group. Valid for the lifetime of this object.
  const RowBatch& rows() const { return rows_; }

  // Like tile.for_each_tile, but no tile contains rows of two groups. `tile` must have been
  // constructed from rows().
  template <typename TileType, typename Callback>
  void for_each_tile(TileType& tile, Index begin, Index end, Executor& executor,
                     Callback callback) const {
    auto group_end = std::upper_bound(group_ends_.begin(), group_ends_.end(), begin);
    for (; begin < end; begin = *group_end++) {
      tile.for_each_tile(begin, std::min(*group_end, end), executor, callback);
    }
  }

 private:
  RowBatch rows_;
  std::vector<std::int32_t> order_;
  std::vector<Index> group_ends_;  // exclusive row indices in rows()
};

}  // namespace sgct
