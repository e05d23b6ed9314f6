// The passes and solves of the combination technique, for all grids of a scheme in one call.
#pragma once

#include "core/nodal_grid.h"

namespace sgct {

// Each term of the space is one component grid. Moments, coefficients and leverages are
// concatenated in grid order; nodal_grid.h defines their layout. The methods throw
// std::invalid_argument if such a vector has the wrong size, or if `rows` lacks a column or the
// required targets. Immutable.
class ComponentGrids {
 public:
  struct Solution {
    Vector coefficients;  // one per position of the space
    Vector leverages;     // in the layout of the moments, or empty
  };

  // Throws std::invalid_argument if an axis is neither nodal nor constant.
  explicit ComponentGrids(Space space);

  const Space& space() const { return space_; }
  // The offset of each grid's moments, followed by their total size.
  const std::vector<Index>& offsets() const { return offsets_; }
  // The estimated memory of the moments and of the largest band matrix. Neither is allocated yet.
  double byte_count() const;

  // Returns the weighted normal equations of `rows`, which are additive over chunks of rows.
  Vector compute_moments(const RowBatch& rows, Executor& executor) const;

  // Calls solve_grid for each grid. `ridge` is the regularization parameter times the total weight.
  Solution solve(const Vector& moments, Penalty penalty, double ridge, bool with_leverages,
                 Executor& executor) const;

  // Writes the predictions of all grids to `output`, row-major with the shape (grids,
  // rows.row_count). If `solution` has leverages, `rows` must be training rows with their targets
  // y, and each prediction u is replaced by the leave-one-out prediction (u - h y) / (1 - h).
  void predict(const RowBatch& rows, Solution solution, double* output, Executor& executor) const;

  // Returns V W V', of shape (grids + 1, grids + 1), where V is the output of predict with the
  // targets as an additional last row. It is additive over chunks of rows.
  Vector compute_value_products(const RowBatch& rows, Solution solution, Executor& executor) const;

 private:
  // Returns the concatenated tables that GridTile::predict reads.
  Vector build_tables(Solution solution, Executor& executor) const;

  Space space_;
  std::vector<NodalGrid> grids_;
  std::vector<Index> offsets_{0};
  double cost_per_row_ = 0;
};

}  // namespace sgct
