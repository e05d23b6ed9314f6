// One component grid of the combination technique: the storage and the solution of its normal
// equations.
#pragma once

#include "core/space.h"

namespace sgct {

// The regularization matrix R: the identity, or C, the integrals of grad phi_i . grad phi_j.
enum class Penalty : std::uint8_t { kIdentity, kGradient };

// The shape of a grid and the memory layout of its normal equations.
//
// A *span* is an axis with two or more hats. Two hats overlap only inside a cell, where each span
// has three products: left * left, left * right and right * right. The normal equations of a grid
// with k spans therefore consist of 3^k sums per cell for the matrix and 2^k for the right-hand
// side, together called its *moments*. Cells are in row-major order. A cell stores the 3^k sums in
// row-major order, with the last span padded from 3 to 4 entries, and then the 2^k sums, padded to
// at least 4. In the index of a corner, the least significant bit is the side on the last span.
struct NodalGrid {
  // Throws std::invalid_argument if an axis of the term is neither nodal nor constant.
  NodalGrid(const Space& space, Index term);

  // Indices into space.axes(). If the term has no span, its last axis is treated as one.
  std::vector<Index> spans;
  std::vector<Index> scalar_axes;  // the other axes, whose single hat only scales a row
  std::vector<Index> span_sizes;   // the number of hats of each span
  Index size = 1;                  // the number of coefficients
  Index cell_count = 1;
  Index triple_count = 1;  // 3^(k-1), the number of padded triples of matrix moments in a cell
  Index corner_count = 2;  // 2^k

  // The offset of the right-hand side within a cell.
  Index rhs_offset() const { return 4 * triple_count; }
  // The number of doubles per cell and per grid, including the padding.
  Index cell_stride() const { return rhs_offset() + std::max<Index>(corner_count, 4); }
  Index moment_count() const { return cell_count * cell_stride(); }

  // Returns the number of cells along a span with `hat_count` hats.
  static Index count_cells(Index hat_count) { return std::max<Index>(hat_count - 1, 1); }
  // Returns the offset within a cell of the product of the hats at two corners.
  Index compute_moment_offset(Index corner_a, Index corner_b) const;

  // Returns the stride of each span in the row-major order of the coefficients.
  std::vector<Index> compute_strides() const;
  // Given one stride per span, these return, in row-major order, the index of each hat, the index
  // of the first corner of each cell, and the index of each corner relative to the first.
  std::vector<Index> compute_hat_indices(const std::vector<Index>& strides) const;
  std::vector<Index> compute_cell_origins(const std::vector<Index>& strides) const;
  std::vector<Index> compute_corner_offsets(const std::vector<Index>& strides) const;
};

// Solves A alpha = B'Wy with A = B'WB + ridge * R, and writes the grid.size `coefficients`. A
// singular system gets the minimum-norm solution.
//
// If `leverages` is not null, it receives grid.moment_count() entries of A^-1 in the layout of the
// moments, such that the dot product of a row's hat products with the entries of its cell is
// phi' A^-1 phi. In that case, throws std::invalid_argument if A is not finite.
void solve_grid(const Space& space, const NodalGrid& grid, const double* moments, Penalty penalty,
                double ridge, double* coefficients, double* leverages, Executor& executor);

}  // namespace sgct
