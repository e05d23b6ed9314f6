// The two kernels between a tile of rows and a component grid: accumulating its moments, and
// evaluating it. nodal_grid.h defines moments, spans and scalar axes.
#pragma once

#include <array>

#include "core/nodal_grid.h"
#include "core/tile.h"

namespace sgct {

// A Tile with per-axis caches that all grids of a space reuse. Not thread-safe.
class GridTile {
 public:
  // The arguments and exceptions are those of Tile.
  GridTile(const Space& space, const RowBatch& rows, Index capacity);

  // Loads the rows [begin, end) one tile at a time, and calls callback() after each load.
  template <typename Callback>
  void for_each_tile(Index begin, Index end, Executor& executor, Callback callback) {
    tile_.for_each_tile(begin, end, executor, [&] {
      load_targets_and_weights();
      callback();
    });
  }

  Index first_row() const { return tile_.first_row(); }
  Index row_count() const { return tile_.row_count(); }
  // The distance between consecutive per-row vectors. Its padding avoids cache set conflicts.
  Index stride() const { return tile_.capacity() + 8; }

  // Adds the weighted hat products of the loaded rows to the grid.moment_count() `moments`.
  void add_moments(const NodalGrid& grid, double* moments);

  // The transpose of add_moments: writes one value per loaded row to `output`. `table` has the
  // layout of the moments. Its right-hand sides hold the coefficients of each cell's corners, which
  // give the prediction u. If `is_leave_one_out`, its matrix entries are the `leverages` of
  // solve_grid, which give the leverage h, and the output is (u - h y) / (1 - h).
  void predict(const NodalGrid& grid, const double* table, bool is_leave_one_out, double* output);

 private:
  static constexpr Index kMaxSpanCount = 12;
  static_assert(Index{1} << kMaxSpanCount == Space::kMaxCornerCount);

  // Three representations of one axis on the loaded rows, each computed on first use.
  struct AxisCache {
    // The first_row() of the tile for which each representation is valid.
    Index range_tile = -1, row_products_tile = -1, hat_vectors_tile = -1;
    Index first_hat = 0, hat_count = 0;  // the range of the hats that are active in the tile
    Vector row_products, hat_vectors;
  };
  struct SpanRows;

  void load_targets_and_weights();
  // Returns the cache of the axis, with first_hat and hat_count up to date.
  const AxisCache& get_hat_range(Index axis_index);
  // Returns eight doubles per row: the three products of its two hats, then the two hats, each part
  // padded to four entries.
  const double* get_row_products(Index axis_index);
  // Returns per-row vectors, stride() apart: one for each of the n active hats, then 2n - 1 for the
  // products of the hats (0, 0), (0, 1), (1, 1), (1, 2), ...
  const double* get_hat_vectors(Index axis_index);
  // Returns, per row, the product of the hats of the grid's scalar axes.
  const double* multiply_scalar_axes(const NodalGrid& grid);
  // Fills cell_indices_ and span_hats_ for `grid`.
  void locate_cells(const NodalGrid& grid);
  // Returns whether add_moments_by_hat is estimated to be cheaper than add_moments_by_cell.
  bool is_cheaper_by_hat(const NodalGrid& grid);
  // Adds each row to the moments of its cell. Its matrix moments are multiplied by `matrix_scales`,
  // and its right-hand side by `rhs_scales`.
  void add_moments_by_cell(const NodalGrid& grid, const double* matrix_scales,
                           const double* rhs_scales, double* moments);
  // Returns the vectors of one span: its hat products if `is_matrix`, otherwise its hats.
  SpanRows get_span_rows(const NodalGrid& grid, std::size_t span, bool is_matrix);
  // Adds the matrix moments if `is_matrix`, otherwise the right-hand sides, as dot products over
  // the rows. It recurses over the spans from `span` on. `scales` holds, per row, the product of
  // the row's factor and one vector of each earlier span.
  void add_moments_by_hat(const NodalGrid& grid, bool is_matrix, std::size_t span,
                          const double* scales, double* moments);
  double* get_scratch(std::size_t index) { return &scratch_[index * stride()]; }

  const Space& space_;
  const RowBatch& rows_;
  Tile tile_;
  std::vector<AxisCache> axis_caches_;
  // Per-row vectors. weights_ and weighted_targets_ are zero after the last loaded row.
  Vector ones_, targets_, weights_, weighted_targets_, scalar_products_;
  Vector scratch_;  // two per-row vectors, plus one per span
  AlignedVector<std::int32_t> cell_indices_;
  std::array<const double*, 2 * kMaxSpanCount> span_hats_{};  // the left and right hat of each span
};

}  // namespace sgct
