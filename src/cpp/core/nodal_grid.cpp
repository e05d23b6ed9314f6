// Assembles and solves the normal equations of one component grid from its moments.
//
// - A *hat* is a piecewise linear 1-D basis function. A *span* is an axis with two or more hats,
//   and a *scalar axis* has only one.
// - A *cell* is a product of one knot interval per span. With k spans it has 2^k *corners*, each of
//   which is one unknown. Bit 0 of a corner's index is its side (0 is left) on the last span.
// - A cell's *moments* are 3^k sums for the matrix (per span: left * left, left * right, right *
//   right), with the last span padded from 3 to 4 entries, then 2^k right-hand sides.
// - C is the matrix of the integrals of grad phi_i . grad phi_j over the basis functions phi.
#include "core/nodal_grid.h"

#include <numeric>

#include "core/cholesky.h"
#include "core/integrals.h"

namespace sgct {
namespace {

// Returns sum_j i[j] * strides[j] for all multi-indices i with i[j] < get_extent(sizes[j]), in
// row-major order.
template <typename GetExtent>
std::vector<Index> enumerate_offsets(const std::vector<Index>& sizes,
                                     const std::vector<Index>& strides, GetExtent get_extent) {
  std::vector<Index> offsets{0};
  for (std::size_t j = sizes.size(); j-- > 0;) {
    const auto inner_size = static_cast<Index>(offsets.size());
    offsets.resize(inner_size * get_extent(sizes[j]));
    for (std::size_t k = inner_size; k < offsets.size(); ++k) {
      offsets[k] = offsets[k - inner_size] + strides[j];
    }
  }
  return offsets;
}

// The order of the unknowns in the band matrix. The longest span is outermost, which minimizes the
// bandwidth.
struct BandOrdering {
  explicit BandOrdering(const NodalGrid& grid) {
    const std::size_t span_count = grid.span_sizes.size();
    std::vector<std::size_t> spans_by_size(span_count);
    std::iota(spans_by_size.begin(), spans_by_size.end(), 0);
    std::stable_sort(spans_by_size.begin(), spans_by_size.end(), [&](std::size_t a, std::size_t b) {
      return grid.span_sizes[a] < grid.span_sizes[b];
    });
    std::vector<Index> strides(span_count);
    Index stride = 1;
    for (const std::size_t j : spans_by_size) {
      strides[j] = stride;
      stride *= grid.span_sizes[j];
    }
    hat_indices = grid.compute_hat_indices(strides);
    cell_origins = grid.compute_cell_origins(strides);
    corner_offsets = grid.compute_corner_offsets(strides);
    for (std::size_t a = 0; a < corner_offsets.size(); ++a) {
      for (std::size_t b = 0; b < corner_offsets.size(); ++b) {
        if (corner_offsets[a] < corner_offsets[b]) continue;
        cell_entries.push_back(
            {corner_offsets[a], corner_offsets[b],
             grid.compute_moment_offset(static_cast<Index>(a), static_cast<Index>(b))});
      }
    }
  }

  // An entry of the lower triangle, relative to the first corner of a cell, and its moment.
  struct CellEntry {
    Index row, column, moment_offset;
  };
  std::vector<Index> hat_indices, cell_origins, corner_offsets;
  std::vector<CellEntry> cell_entries;
};

// Adds ridge * C to `moments`. The moments of C in a cell are a sum over the axes. Each summand is
// the Kronecker product of that axis's stiffness integrals and the other axes' mass integrals.
void add_gradient_penalty(const Space& space, const NodalGrid& grid, double ridge,
                          Vector& moments) {
  Integral scale{ridge, 0};
  for (const Index axis_index : grid.scalar_axes) {
    scale = scale * compute_cell_integrals(space.axes()[axis_index]).front();
  }
  std::vector<std::vector<Integral>> span_integrals;
  span_integrals.reserve(grid.spans.size());
  for (const Index axis_index : grid.spans) {
    span_integrals.push_back(compute_cell_integrals(space.axes()[axis_index]));
  }

  std::vector<Integral> products(3 * grid.triple_count);
  for (Index cell = 0; cell < grid.cell_count; ++cell) {
    products[0] = scale;
    Index product_count = 1;
    Index stride = grid.cell_count;
    for (std::size_t j = 0; j < span_integrals.size(); ++j, product_count *= 3) {
      const Index extent = NodalGrid::count_cells(grid.span_sizes[j]);
      stride /= extent;
      const Integral* triple = &span_integrals[j][3 * (cell / stride % extent)];
      // The Kronecker product is expanded in place, so it must be written from the end.
      for (Index p = 3 * product_count - 1; p >= 0; --p) {
        products[p] = products[p / 3] * triple[p % 3];
      }
    }
    for (Index p = 0; p < product_count; ++p) {
      moments[cell * grid.cell_stride() + p / 3 * 4 + p % 3] += products[p].stiffness;
    }
  }
}

// Returns the matrix of `moments`, plus `diagonal_shift` times the identity.
BandMatrix assemble_matrix(const NodalGrid& grid, const BandOrdering& ordering,
                           const Vector& moments, double diagonal_shift) {
  BandMatrix matrix(grid.size, ordering.corner_offsets.back());
  for (Index cell = 0; cell < grid.cell_count; ++cell) {
    const Index origin = ordering.cell_origins[cell];
    const double* cell_moments = &moments[cell * grid.cell_stride()];
    for (const auto& entry : ordering.cell_entries) {
      matrix(origin + entry.row, origin + entry.column) += cell_moments[entry.moment_offset];
    }
  }
  for (Index i = 0; i < grid.size; ++i) matrix(i, i) += diagonal_shift;
  return matrix;
}

// Writes the band of `inverse` to `leverages`, in the layout of the moments. An off-diagonal entry
// counts twice, because the matrix is symmetric.
void store_leverages(const NodalGrid& grid, const BandOrdering& ordering, BandMatrix& inverse,
                     double* leverages) {
  std::fill_n(leverages, grid.moment_count(), 0.0);
  for (Index cell = 0; cell < grid.cell_count; ++cell) {
    const Index origin = ordering.cell_origins[cell];
    for (const auto& entry : ordering.cell_entries) {
      leverages[cell * grid.cell_stride() + entry.moment_offset] +=
          (entry.row == entry.column ? 1 : 2) * inverse(origin + entry.row, origin + entry.column);
    }
  }
}

}  // namespace

NodalGrid::NodalGrid(const Space& space, Index term) : size(space.get_term_size(term)) {
  for (const Index axis_index : space.get_term_axes(term)) {
    const Axis& axis = space.axes()[axis_index];
    require(axis.is_nodal() || axis.basis == Basis::kConstant, "term ", term,
            " has an axis with basis=", static_cast<int>(axis.basis),
            "; a component grid requires nodal axes");
    (axis.active_count() == 2 ? spans : scalar_axes).push_back(axis_index);
  }
  // The kernels require at least one span, so a scalar axis is treated as a span with one cell.
  if (spans.empty()) {
    spans.push_back(scalar_axes.back());
    scalar_axes.pop_back();
  }
  for (const Index axis_index : spans) {
    span_sizes.push_back(space.axes()[axis_index].size());
    cell_count *= count_cells(span_sizes.back());
  }
  for (std::size_t j = 1; j < spans.size(); ++j) {
    triple_count *= 3;
    corner_count *= 2;
  }
}

// Returns the offset within a cell of the product of two corners' hats. On each span, the sum of
// the two sides selects left * left (0), left * right (1) or right * right (2).
Index NodalGrid::compute_moment_offset(Index corner_a, Index corner_b) const {
  Index offset = 0;
  for (Index stride = 1; corner_a + corner_b > 0; corner_a /= 2, corner_b /= 2) {
    offset += (corner_a % 2 + corner_b % 2) * stride;
    stride *= stride == 1 ? 4 : 3;
  }
  return offset;
}

std::vector<Index> NodalGrid::compute_strides() const {
  std::vector<Index> strides(span_sizes.size(), 1);
  for (std::size_t j = span_sizes.size() - 1; j > 0; --j) {
    strides[j - 1] = strides[j] * span_sizes[j];
  }
  return strides;
}

std::vector<Index> NodalGrid::compute_hat_indices(const std::vector<Index>& strides) const {
  return enumerate_offsets(span_sizes, strides, [](Index hat_count) { return hat_count; });
}

std::vector<Index> NodalGrid::compute_cell_origins(const std::vector<Index>& strides) const {
  return enumerate_offsets(span_sizes, strides, count_cells);
}

std::vector<Index> NodalGrid::compute_corner_offsets(const std::vector<Index>& strides) const {
  return enumerate_offsets(span_sizes, strides,
                           [](Index hat_count) { return std::min<Index>(hat_count, 2); });
}

// Solves the ridge-penalized equations for `coefficients`. Unless `leverages` is null, also writes
// the band of the inverse matrix to it, in the layout of the moments.
void solve_grid(const Space& space, const NodalGrid& grid, const double* moments, Penalty penalty,
                double ridge, double* coefficients, double* leverages, Executor& executor) {
  const BandOrdering ordering(grid);
  Vector penalized_moments(moments, moments + grid.moment_count());
  if (penalty == Penalty::kGradient) add_gradient_penalty(space, grid, ridge, penalized_moments);
  const double diagonal_shift = penalty == Penalty::kIdentity ? ridge : 0.0;

  Vector solution(grid.size);  // initially the right-hand side
  double trace = 0;
  for (Index cell = 0; cell < grid.cell_count; ++cell) {
    const double* cell_moments = &penalized_moments[cell * grid.cell_stride()];
    for (Index corner = 0; corner < static_cast<Index>(ordering.corner_offsets.size()); ++corner) {
      solution[ordering.cell_origins[cell] + ordering.corner_offsets[corner]] +=
          cell_moments[grid.rhs_offset() + corner];
      trace += cell_moments[grid.compute_moment_offset(corner, corner)];
    }
  }

  BandMatrix matrix = assemble_matrix(grid, ordering, penalized_moments, diagonal_shift);
  // With a ridge, only a pivot at the rounding level is rejected. Without one, a hat with too few
  // rows makes the matrix singular, which needs the stricter test.
  bool is_factorized =
      ridge > 0 ? matrix.factorize(1e-14, executor) : matrix.factorize_if_nonsingular(executor);
  if (is_factorized) {
    matrix.solve(solution.data());
  } else {
    // The failed factorization has overwritten the matrix.
    matrix = assemble_matrix(grid, ordering, penalized_moments, diagonal_shift);
    matrix.solve_min_norm(solution.data(), executor);
  }
  for (Index i = 0; i < grid.size; ++i) coefficients[i] = solution[ordering.hat_indices[i]];

  if (leverages == nullptr) return;
  if (!is_factorized) {
    // The leverages of the minimum-norm solution are the limit of those for a vanishing ridge.
    matrix =
        assemble_matrix(grid, ordering, penalized_moments, diagonal_shift + 1e-11 * trace + 1e-300);
    is_factorized = matrix.factorize(0, executor);
  }
  require(is_factorized, "cannot compute leverages with ridge=", ridge,
          ": the normal equations are not finite");
  matrix.invert(executor);
  store_leverages(grid, ordering, matrix, leverages);
}

}  // namespace sgct
