// The values of all axes of a space on a tile, which is a short range of consecutive rows.
#pragma once

#include <algorithm>

#include "core/space.h"

namespace sgct {

// Evaluates each distinct axis once per row, so that all terms reuse the result. Not thread-safe.
class Tile {
 public:
  static constexpr Index kDefaultCapacity = 256;
  // The capacity is a multiple of this, so a loop over whole batches may overrun row_count().
  static constexpr Index kBatchSize = 32;

  // Allocates buffers for min(capacity, rows.row_count) rows, rounded up to whole batches. `space`
  // and `rows` must outlive the tile. Throws std::invalid_argument if the transform of an axis
  // reads a column that `rows` lacks.
  Tile(const Space& space, const RowBatch& rows, Index capacity, bool with_slopes = false);

  // Loads the rows [begin, end) one tile at a time, and calls callback() after each load.
  template <typename Callback>
  void for_each_tile(Index begin, Index end, Executor& executor, Callback callback) {
    for (Index first_row = begin; first_row < end; first_row += capacity_) {
      executor.check_cancellation();
      load_rows(first_row, std::min(capacity_, end - first_row));
      callback();
    }
  }

  Index capacity() const { return capacity_; }
  // The loaded rows are [first_row(), first_row() + row_count()).
  Index first_row() const { return first_row_; }
  Index row_count() const { return row_count_; }

  // Returns the values of space.axes()[axis_index] at the loaded rows. The slopes are derivatives
  // with respect to the untransformed column.
  const AxisValues& get_axis_values(Index axis_index) const { return axis_values_[axis_index]; }

 private:
  void load_rows(Index first_row, Index row_count);

  const Space& space_;
  const RowBatch& rows_;
  Index capacity_;
  Index first_row_ = 0, row_count_ = 0;
  bool with_slopes_;
  std::vector<Index> axes_by_transform_;  // axis indices, sorted by transform_index
  std::vector<AxisValues> axis_values_;   // point into the two buffers below
  // Both buffers are divided into segments of `capacity_` entries. The first two value segments and
  // the first index segment are scratch space for the current transform.
  Vector value_buffer_;
  AlignedVector<std::int32_t> index_buffer_;
};

}  // namespace sgct
