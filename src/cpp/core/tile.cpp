// Evaluates all *axes* (1-D bases) of a space on a *tile*, a short range of consecutive rows. The
// buffers consist of *segments* with one entry per row. Each axis has one segment of indices, and
// one of values (and optionally of slopes) for each of its one or two active functions.
#include "core/tile.h"

#include <numeric>

namespace sgct {

Tile::Tile(const Space& space, const RowBatch& rows, Index capacity, bool with_slopes)
    : space_(space),
      rows_(rows),
      capacity_((std::clamp<Index>(rows.row_count, 1, capacity) + kBatchSize - 1) / kBatchSize *
                kBatchSize),
      with_slopes_(with_slopes),
      axes_by_transform_(space.axes().size()),
      axis_values_(space.axes().size()),
      index_buffer_((space.axes().size() + 1) * capacity_) {
  constexpr Index kScratchSegmentCount = 2;
  const std::vector<Axis>& axes = space.axes();
  std::iota(axes_by_transform_.begin(), axes_by_transform_.end(), 0);
  std::sort(axes_by_transform_.begin(), axes_by_transform_.end(),
            [&](Index a, Index b) { return axes[a].transform_index < axes[b].transform_index; });
  Index segment_count = kScratchSegmentCount;
  for (const Axis& axis : axes) {
    rows.require_column(space.transforms()[axis.transform_index].column);
    segment_count += Index{axis.active_count()} * (with_slopes ? 2 : 1);
  }
  value_buffer_.resize(segment_count * capacity_);
  Index segment = kScratchSegmentCount;
  for (std::size_t axis_index = 0; axis_index < axes.size(); ++axis_index) {
    AxisValues& output = axis_values_[axis_index];
    output.indices = &index_buffer_[(axis_index + 1) * capacity_];
    for (int side = 0; side < axes[axis_index].active_count(); ++side) {
      output.values[side] = &value_buffer_[segment++ * capacity_];
      if (with_slopes) output.slopes[side] = &value_buffer_[segment++ * capacity_];
    }
  }
}

// The axes are visited by transform, so that each transformed column `u` is computed only once.
void Tile::load_rows(Index first_row, Index row_count) {
  first_row_ = first_row;
  row_count_ = row_count;
  double* const u = value_buffer_.data();
  double* const transform_slopes = with_slopes_ ? u + capacity_ : nullptr;
  Index current_transform = -1;
  for (const Index axis_index : axes_by_transform_) {
    const Axis& axis = space_.axes()[axis_index];
    if (axis.transform_index != current_transform) {
      current_transform = axis.transform_index;
      const FeatureTransform& transform = space_.transforms()[current_transform];
      rows_.read_column(transform.column, first_row, row_count, u);
      transform.apply(u, row_count, index_buffer_.data(), transform_slopes);
    }
    axis.evaluate(u, row_count, axis_values_[axis_index]);
    // The chain rule converts derivatives with respect to u to those with respect to the column.
    for (int side = 0; transform_slopes != nullptr && side < axis.active_count(); ++side) {
      for (Index i = 0; i < row_count; ++i) {
        axis_values_[axis_index].slopes[side][i] *= transform_slopes[i];
      }
    }
  }
}

}  // namespace sgct
