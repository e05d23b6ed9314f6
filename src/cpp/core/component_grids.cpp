// Fits and evaluates all component grids of the combination technique. Each term of the space is
// one full grid of piecewise linear functions.
//
// - A grid's *moments* are its normal equations, stored per cell (see nodal_grid.h).
// - Its *leverages* are entries of the inverse matrix in the same layout, for leave-one-out
//   predictions. Its *table* holds the leverages, with the coefficients as the right-hand sides.
// - The cost arguments of the executor are rough estimates that only schedule the threads.
#include "core/component_grids.h"

#include <cmath>
#include <utility>

#include "core/cholesky.h"
#include "core/dot_products.h"
#include "core/grid_tile.h"
#include "core/row_groups.h"

namespace sgct {
namespace {

constexpr Index kTileCapacity = 2 * Tile::kDefaultCapacity;
// Smaller groups of rows have fewer active hats, but do not amortize the fixed cost of a tile.
constexpr Index kMinGroupSize = 200;

// Copies the coefficients of each cell's corners to the cell's right-hand side in `table`.
void store_corner_coefficients(const NodalGrid& grid, const double* coefficients, double* table) {
  const std::vector<Index> strides = grid.compute_strides();
  const std::vector<Index> cell_origins = grid.compute_cell_origins(strides);
  const std::vector<Index> corner_offsets = grid.compute_corner_offsets(strides);
  for (Index cell = 0; cell < grid.cell_count; ++cell) {
    double* output = table + cell * grid.cell_stride() + grid.rhs_offset();
    for (const Index offset : corner_offsets) *output++ = coefficients[cell_origins[cell] + offset];
  }
}

}  // namespace

ComponentGrids::ComponentGrids(Space space) : space_(std::move(space)) {
  cost_per_row_ = space_.cost_per_row();
  for (Index term = 0; term < space_.term_count(); ++term) {
    const NodalGrid& grid = grids_.emplace_back(space_, term);
    offsets_.push_back(offsets_.back() + grid.moment_count());
    cost_per_row_ += static_cast<double>(grid.cell_stride());
  }
}

// Estimates the memory of all moments plus the largest band matrix.
double ComponentGrids::byte_count() const {
  double max_matrix_storage = 0;
  for (const NodalGrid& grid : grids_) {
    const auto size = static_cast<double>(grid.size);
    const auto max_span_size =
        static_cast<double>(*std::max_element(grid.span_sizes.begin(), grid.span_sizes.end()));
    // The bandwidth is the sum of the strides. The inner ones add at most half to the outermost.
    const double bandwidth = 1.5 * size / max_span_size;
    max_matrix_storage =
        std::max(max_matrix_storage, BandMatrix::estimate_storage(size, bandwidth));
  }
  return sizeof(double) * (static_cast<double>(offsets_.back()) + max_matrix_storage);
}

Vector ComponentGrids::compute_moments(const RowBatch& rows, Executor& executor) const {
  rows.require_targets();
  std::vector<Index> grid_sizes;
  grid_sizes.reserve(grids_.size());
  for (const NodalGrid& grid : grids_) grid_sizes.push_back(grid.size);
  const RowGroups groups(space_, grid_sizes, rows, kMinGroupSize, executor);
  const auto add_range = [&](Index begin, Index end, double* moments) {
    GridTile tile(space_, groups.rows(), kTileCapacity);
    groups.for_each_tile(tile, begin, end, executor, [&] {
      for (std::size_t g = 0; g < grids_.size(); ++g) {
        tile.add_moments(grids_[g], moments + offsets_[g]);
      }
    });
  };
  return executor.sum_over_ranges(rows.row_count, cost_per_row_, offsets_.back(), add_range);
}

ComponentGrids::Solution ComponentGrids::solve(const Vector& moments, Penalty penalty, double ridge,
                                               bool with_leverages, Executor& executor) const {
  require_size("moments", moments, offsets_.back());
  Solution solution{Vector(space_.size()), Vector(with_leverages ? offsets_.back() : 0)};
  executor.parallel_for(space_.term_count(), 200.0 * offsets_.back(), [&](Index g) {
    solve_grid(space_, grids_[g], &moments[offsets_[g]], penalty, ridge,
               &solution.coefficients[space_.get_term_offset(g)],
               with_leverages ? &solution.leverages[offsets_[g]] : nullptr, executor);
  });
  return solution;
}

Vector ComponentGrids::build_tables(Solution solution, Executor& executor) const {
  Vector tables =
      solution.leverages.empty() ? Vector(offsets_.back()) : std::move(solution.leverages);
  require_size("leverages", tables, offsets_.back());
  require_size("coefficients", solution.coefficients, space_.size());
  executor.parallel_for(space_.term_count(), 10.0 * offsets_.back(), [&](Index g) {
    store_corner_coefficients(grids_[g], &solution.coefficients[space_.get_term_offset(g)],
                              &tables[offsets_[g]]);
  });
  return tables;
}

// Writes `output` with the shape (grids, rows). The predictions are leave-one-out if `solution` has
// leverages.
void ComponentGrids::predict(const RowBatch& rows, Solution solution, double* output,
                             Executor& executor) const {
  const bool is_leave_one_out = !solution.leverages.empty();
  if (is_leave_one_out) rows.require_targets();
  const Vector tables = build_tables(std::move(solution), executor);
  executor.for_each_range(rows.row_count, cost_per_row_, [&](Index begin, Index end) {
    GridTile tile(space_, rows, kTileCapacity);
    tile.for_each_tile(begin, end, executor, [&] {
      for (Index g = 0; g < space_.term_count(); ++g) {
        tile.predict(grids_[g], &tables[offsets_[g]], is_leave_one_out,
                     output + g * rows.row_count + tile.first_row());
      }
    });
  });
}

// Returns V W V', where V has one row of predictions per grid and a last row of targets, and W is
// the diagonal matrix of the row weights.
Vector ComponentGrids::compute_value_products(const RowBatch& rows, Solution solution,
                                              Executor& executor) const {
  rows.require_targets();
  const bool is_leave_one_out = !solution.leverages.empty();
  const Vector tables = build_tables(std::move(solution), executor);
  const Index grid_count = space_.term_count();
  const Index product_count = (grid_count + 1) * (grid_count + 1);
  const auto add_range = [&](Index begin, Index end, double* sums) {
    GridTile tile(space_, rows, kTileCapacity);
    // V sqrt(W) for one tile.
    Vector scaled_values((grid_count + 1) * tile.stride()), sqrt_weights(tile.stride());
    const MatrixView matrix{scaled_values.data(), grid_count + 1, tile.stride()};
    tile.for_each_tile(begin, end, executor, [&] {
      for (Index i = 0; i < tile.row_count(); ++i) {
        sqrt_weights[i] = std::sqrt(rows.get_weight(tile.first_row() + i));
      }
      for (Index g = 0; g <= grid_count; ++g) {
        double* const values = &scaled_values[g * tile.stride()];
        if (g < grid_count) {
          tile.predict(grids_[g], &tables[offsets_[g]], is_leave_one_out, values);
        } else {
          std::copy_n(rows.targets + tile.first_row(), tile.row_count(), values);
        }
        for (Index i = 0; rows.weights != nullptr && i < tile.row_count(); ++i) {
          values[i] *= sqrt_weights[i];
        }
      }
      add_dot_products(matrix, matrix, tile.row_count(), sums, executor);
    });
  };
  const double cost_per_row = cost_per_row_ + static_cast<double>(product_count) / 8;
  Vector products =
      executor.sum_over_ranges(rows.row_count, cost_per_row, product_count, add_range);
  copy_lower_to_upper(products.data(), grid_count + 1);
  return products;
}

}  // namespace sgct
