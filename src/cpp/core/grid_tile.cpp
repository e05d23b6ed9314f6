// Accumulates the normal equations of a component grid over a tile of rows, and evaluates the grid.
//
// - A *tile* is a short range of consecutive rows.
// - A *hat* is a piecewise linear 1-D basis function. A *span* is an axis with two or more hats, of
//   which a row activates a left and a right one. A *scalar axis* has one hat, which scales a row.
// - A *cell* is a product of one knot interval per span. With k spans, its *moments* are 3^k sums
//   for the matrix (per span: left * left, left * right, right * right) and 2^k sums for the
//   right-hand side. nodal_grid.h defines their layout.
//
// Moments are accumulated by one of two methods. *By cell*, each row is added to the cell that
// contains it. *By hat*, each product of hats is a dense vector over the rows, zeros included, and
// each moment is a dot product of such vectors. The second method needs far more arithmetic, but
// runs in registers. It is faster if few hats are active in the tile: for small grids, and for any
// grid if the rows are spatially close.
#include "core/grid_tile.h"

#include <array>
#include <utility>

#include "core/panel.h"

namespace sgct {
namespace {

using ProductPacket = Eigen::Array4d;  // the three hat products of one span, and padding
using HatPacket = Eigen::Array2d;      // the two hats of one span
using ArrayView = Eigen::Map<Eigen::ArrayXd>;
using Batch = Eigen::Array<double, Tile::kBatchSize, 1>;

// The layout of GridTile::get_row_products.
constexpr Index kRowProductStride = 8, kHatOffset = 4;
// With more active hats on one span, its dense vectors cost more than the method by hat saves.
constexpr Index kMaxDenseHatCount = 9;
// The accumulators of kBlockSize x kBlockSize dot products fit in the registers.
constexpr Index kBlockSize = kLaneCount<double> == 8 ? 5 : 3;

template <Index kValue>
using Constant = std::integral_constant<Index, kValue>;

// Calls callback(Constant<value>()) if 0 <= value <= kMaxValue, and callback(value) otherwise.
template <Index kMaxValue, typename Callback>
EIGEN_ALWAYS_INLINE void dispatch_constant(Index value, Callback callback) {
  if constexpr (kMaxValue < 0) {
    callback(value);
  } else if (value == kMaxValue) {
    callback(Constant<kMaxValue>());
  } else {
    dispatch_constant<kMaxValue - 1>(value, callback);
  }
}

constexpr Index compute_power(Index base, Index exponent) {
  return exponent == 0 ? 1 : base * compute_power(base, exponent - 1);
}

// The tensor product of one row's factors over the leading spans, which are all spans but the last.
// Each leading span has kFactorCount factors: its two hats, or their three products. A cell's
// entries along the last span form one `Packet`. The methods recurse over `depth` leading spans,
// and are unrolled if `depth` is a Constant.
template <typename Packet, Index kFactorCount>
struct RowTensor {
  static constexpr Index kMaxUnrolledDepth = 3;

  const double* const* span_hats;  // the left and right hat of each remaining span
  Index row;

  // Returns the factors of the first remaining span.
  EIGEN_ALWAYS_INLINE std::array<double, 3> compute_factors() const {
    const double left_hat = span_hats[0][row], right_hat = span_hats[1][row];
    if (kFactorCount == 2) return {left_hat, right_hat, 0};
    return {left_hat * left_hat, left_hat * right_hat, right_hat * right_hat};
  }

  EIGEN_ALWAYS_INLINE RowTensor drop_first_span() const { return {span_hats + 2, row}; }

  // Returns the stride of the first of `depth` leading spans in a cell's entries.
  static constexpr Index compute_stride(Index depth) {
    return Packet::SizeAtCompileTime * compute_power(kFactorCount, depth - 1);
  }

  // Returns the sum of the packets in `entries`, each multiplied by its product of factors.
  template <Index kDepth>
  EIGEN_ALWAYS_INLINE Packet contract(Constant<kDepth> /*depth*/, const double* entries) const {
    if constexpr (kDepth == 0) {
      return Packet::Map(entries);
    } else {
      return contract_first_span(Constant<kDepth - 1>(), Constant<compute_stride(kDepth)>(),
                                 entries);
    }
  }
  Packet contract(Index depth, const double* entries) const {
    if (depth == kMaxUnrolledDepth) return contract(Constant<kMaxUnrolledDepth>(), entries);
    return contract_first_span(depth - 1, compute_stride(depth), entries);
  }
  template <typename Depth>
  EIGEN_ALWAYS_INLINE Packet contract_first_span(Depth inner_depth, Index stride,
                                                 const double* entries) const {
    const std::array<double, 3> factors = compute_factors();
    Packet sum = factors[0] * drop_first_span().contract(inner_depth, entries);
#pragma GCC unroll 3
    for (Index f = 1; f < kFactorCount; ++f) {
      sum += factors[f] * drop_first_span().contract(inner_depth, entries + f * stride);
    }
    return sum;
  }

  // Adds `packet`, multiplied by each product of factors, to the matching packet in `entries`.
  template <Index kDepth>
  EIGEN_ALWAYS_INLINE void accumulate(Constant<kDepth> /*depth*/, const Packet& packet,
                                      double* entries) const {
    if constexpr (kDepth == 0) {
      Packet::Map(entries) += packet;
    } else {
      accumulate_first_span(Constant<kDepth - 1>(), Constant<compute_stride(kDepth)>(), packet,
                            entries);
    }
  }
  void accumulate(Index depth, const Packet& packet, double* entries) const {
    if (depth == kMaxUnrolledDepth) {
      return accumulate(Constant<kMaxUnrolledDepth>(), packet, entries);
    }
    accumulate_first_span(depth - 1, compute_stride(depth), packet, entries);
  }
  template <typename Depth>
  EIGEN_ALWAYS_INLINE void accumulate_first_span(Depth inner_depth, Index stride,
                                                 const Packet& packet,
                                                 double* __restrict entries) const {
    const std::array<double, 3> factors = compute_factors();
#pragma GCC unroll 3
    for (Index f = 0; f < kFactorCount; ++f) {
      drop_first_span().accumulate(inner_depth, factors[f] * packet, entries + f * stride);
    }
  }
};
using ProductTensor = RowTensor<ProductPacket, 3>;
using HatTensor = RowTensor<HatPacket, 2>;

// Sets sums[p * kBlockSize + q] to the sum over the rows of scales * a[p] * b[q], for p < kHeight
// and q < kWidth. The vectors of `a` and of `b` are `stride` apart. It reads past `row_count` to
// the end of a SIMD packet, where `scales` must be zero.
template <Index kHeight, Index kWidth>
void compute_dot_product_block(const double* scales, const double* a, const double* b, Index stride,
                               Index row_count, double* sums) {
  using namespace Eigen::internal;
  using Packet = packet_traits<double>::type;
  Packet accumulators[kHeight * kWidth];
  for (Packet& accumulator : accumulators) accumulator = pset1<Packet>(0);
  for (Index i = 0; i < row_count; i += kLaneCount<double>) {
    Packet scaled_a[kHeight];
#pragma GCC unroll 5
    for (Index p = 0; p < kHeight; ++p) {
      scaled_a[p] = pmul(pload<Packet>(scales + i), pload<Packet>(a + p * stride + i));
    }
#pragma GCC unroll 5
    for (Index q = 0; q < kWidth; ++q) {
      const Packet b_packet = pload<Packet>(b + q * stride + i);
#pragma GCC unroll 5
      for (Index p = 0; p < kHeight; ++p) {
        accumulators[p * kWidth + q] = pmadd(scaled_a[p], b_packet, accumulators[p * kWidth + q]);
      }
    }
  }
#pragma GCC unroll 25
  for (Index k = 0; k < kHeight * kWidth; ++k) {
    sums[k / kWidth * kBlockSize + k % kWidth] = predux(accumulators[k]);
  }
}

// Returns the instances of compute_dot_product_block for all block shapes, indexed by
// (height - 1) * kBlockSize + width - 1.
template <Index... kShapes>
constexpr auto create_block_kernels(std::integer_sequence<Index, kShapes...> /*shapes*/) {
  return std::array{
      compute_dot_product_block<kShapes / kBlockSize + 1, kShapes % kBlockSize + 1>...};
}
constexpr auto kBlockKernels =
    create_block_kernels(std::make_integer_sequence<Index, kBlockSize * kBlockSize>());

}  // namespace

// The per-row vectors of one span, stride() apart, and what each adds to the offset of a moment.
struct GridTile::SpanRows {
  const double* vectors;
  Index vector_count;
  std::array<Index, 2 * kMaxDenseHatCount> moment_offsets;
};

GridTile::GridTile(const Space& space, const RowBatch& rows, Index capacity)
    : space_(space),
      rows_(rows),
      tile_(space, rows, capacity),
      axis_caches_(space.axes().size()),
      ones_(stride(), 1.0),
      targets_(stride()),
      weights_(stride()),
      weighted_targets_(stride()),
      scalar_products_(stride()),
      scratch_(stride() * (std::min(space.depth(), kMaxSpanCount) + 2)),
      cell_indices_(stride()) {}

void GridTile::load_targets_and_weights() {
  for (Index i = 0; i < row_count(); ++i) weights_[i] = rows_.get_weight(first_row() + i);
  std::fill(weights_.begin() + row_count(), weights_.end(), 0.0);
  if (rows_.targets == nullptr) return;
  for (Index i = 0; i < row_count(); ++i) targets_[i] = rows_.get_target(first_row() + i);
  for (Index i = 0; i < stride(); ++i) weighted_targets_[i] = weights_[i] * targets_[i];
}

// Returns the axis's cache, with the range of the hats that are active in the tile. Like the next
// two methods, it recomputes its result only if another tile has been loaded since its last call.
const GridTile::AxisCache& GridTile::get_hat_range(Index axis_index) {
  AxisCache& cache = axis_caches_[axis_index];
  if (std::exchange(cache.range_tile, first_row()) != first_row()) {
    const auto cells =
        Eigen::ArrayX<std::int32_t>::Map(tile_.get_axis_values(axis_index).indices, row_count());
    cache.first_hat = cells.minCoeff();
    cache.hat_count = cells.maxCoeff() - cache.first_hat + space_.axes()[axis_index].active_count();
  }
  return cache;
}

// Returns, per row, {l * l, l * r, r * r, 0, l, r, 0, 0}, where l and r are the row's two hats.
const double* GridTile::get_row_products(Index axis_index) {
  AxisCache& cache = axis_caches_[axis_index];
  if (std::exchange(cache.row_products_tile, first_row()) != first_row()) {
    cache.row_products.resize(kRowProductStride * tile_.capacity());
    const AxisValues& axis_values = tile_.get_axis_values(axis_index);
    const bool has_right_hat = space_.axes()[axis_index].active_count() == 2;
    for (Index i = 0; i < row_count(); ++i) {
      const double left_hat = axis_values.values[0][i];
      const double right_hat = has_right_hat ? axis_values.values[1][i] : 0.0;
      double* const output = &cache.row_products[kRowProductStride * i];
      output[0] = left_hat * left_hat;
      output[1] = left_hat * right_hat;
      output[2] = right_hat * right_hat;
      output[kHatOffset] = left_hat;
      output[kHatOffset + 1] = right_hat;
    }
  }
  return cache.row_products.data();
}

// Returns dense vectors over the rows, stride() apart: the n active hats, then the 2n - 1 products
// of the hats (0, 0), (0, 1), (1, 1), (1, 2), ...
const double* GridTile::get_hat_vectors(Index axis_index) {
  AxisCache& cache = axis_caches_[axis_index];
  if (std::exchange(cache.hat_vectors_tile, first_row()) != first_row()) {
    const Index hat_count = get_hat_range(axis_index).hat_count, size = row_count();
    cache.hat_vectors.resize(
        std::max<Index>(cache.hat_vectors.size(), (3 * hat_count - 1) * stride()));
    const AxisValues& axis_values = tile_.get_axis_values(axis_index);
    const std::int32_t* const cells = axis_values.indices;
    const double* const left_hats = axis_values.values[0];
    // An axis with a single hat has no values[1]. `right_hats` is then read but never selected.
    const double* const right_hats = axis_values.values[hat_count > 1 ? 1 : 0];
    for (Index h = 0; h < hat_count; ++h) {
      double* __restrict const hat = &cache.hat_vectors[h * stride()];
      double* __restrict const square = &cache.hat_vectors[(hat_count + 2 * h) * stride()];
      const auto hat_index = static_cast<std::int32_t>(cache.first_hat + h);
      for (Index i = 0; i < size; ++i) {
        const double left_hat = left_hats[i], right_hat = right_hats[i];
        hat[i] = cells[i] == hat_index ? left_hat : cells[i] == hat_index - 1 ? right_hat : 0.0;
        square[i] = hat[i] * hat[i];
      }
      if (h > 0) {
        ArrayView(square - stride(), size) = ArrayView(hat - stride(), size) * ArrayView(hat, size);
      }
    }
  }
  return cache.hat_vectors.data();
}

const double* GridTile::multiply_scalar_axes(const NodalGrid& grid) {
  if (grid.scalar_axes.empty()) return ones_.data();
  for (Index i = 0; i < row_count(); i += Tile::kBatchSize) {
    Batch product = Batch::Ones();
    for (const Index axis_index : grid.scalar_axes) {
      product *= Batch::Map(tile_.get_axis_values(axis_index).values[0] + i);
    }
    Batch::Map(&scalar_products_[i]) = product;
  }
  return scalar_products_.data();
}

// Sets cell_indices_ to the row-major index of each row's cell, and span_hats_ to the hats' values.
void GridTile::locate_cells(const NodalGrid& grid) {
  std::int32_t* __restrict const cells = cell_indices_.data();
  for (std::size_t j = 0; j < grid.spans.size(); ++j) {
    const AxisValues& axis_values = tile_.get_axis_values(grid.spans[j]);
    // For the first span, the extent 0 discards the previous contents of `cells`.
    const auto extent =
        static_cast<std::int32_t>(j > 0 ? NodalGrid::count_cells(grid.span_sizes[j]) : 0);
    for (Index i = 0, size = row_count(); i < size; ++i) {
      cells[i] = cells[i] * extent + axis_values.indices[i];
    }
    span_hats_[2 * j] = axis_values.values[0];
    span_hats_[2 * j + 1] = axis_values.values[1];
  }
}

bool GridTile::is_cheaper_by_hat(const NodalGrid& grid) {
  // The horizontal sum at the end of a dot product costs as much as this many rows.
  constexpr Index kReductionCost = 40;
  Index matrix_sum_count = 1, rhs_sum_count = 1;
  for (const Index axis_index : grid.spans) {
    const Index hat_count = get_hat_range(axis_index).hat_count;
    if (hat_count > kMaxDenseHatCount) return false;
    matrix_sum_count *= 2 * hat_count - 1;
    rhs_sum_count *= hat_count;
  }
  // Both costs are in multiply-adds.
  const Index cost_by_hat = (matrix_sum_count + rhs_sum_count) * (row_count() + kReductionCost);
  // The empirical cost per row by cell is a fixed part, plus a part per triple of matrix moments.
  const Index cost_by_cell = kLaneCount<double> * (14 + 3 * grid.triple_count / 2) * row_count();
  return cost_by_hat <= cost_by_cell;
}

void GridTile::add_moments(const NodalGrid& grid, double* moments) {
  // With s the product of the scalar axes, a row has the factor w s^2 in the matrix and w y s in
  // the right-hand side.
  const double* matrix_scales = weights_.data();
  const double* rhs_scales = weighted_targets_.data();
  if (!grid.scalar_axes.empty()) {
    const double* const scalars = multiply_scalar_axes(grid);
    double* const matrix_buffer = get_scratch(0);
    double* const rhs_buffer = get_scratch(1);
    for (Index i = 0, size = row_count(); i < size; i += Tile::kBatchSize) {
      Batch::Map(matrix_buffer + i) =
          Batch::Map(scalars + i).square() * Batch::Map(matrix_scales + i);
      Batch::Map(rhs_buffer + i) = Batch::Map(scalars + i) * Batch::Map(rhs_scales + i);
    }
    matrix_scales = matrix_buffer;
    rhs_scales = rhs_buffer;
  }
  if (is_cheaper_by_hat(grid)) {
    add_moments_by_hat(grid, true, 0, matrix_scales, moments);
    add_moments_by_hat(grid, false, 0, rhs_scales, moments + grid.rhs_offset());
  } else {
    add_moments_by_cell(grid, matrix_scales, rhs_scales, moments);
  }
}

// Adds each row's hat products, times `matrix_scales`, and its hats, times `rhs_scales`, to the
// moments of the row's cell.
void GridTile::add_moments_by_cell(const NodalGrid& grid, const double* matrix_scales,
                                   const double* rhs_scales, double* moments) {
  locate_cells(grid);
  const double* const last_span = get_row_products(grid.spans.back());
  const std::int32_t* const cells = cell_indices_.data();
  const Index cell_stride = grid.cell_stride(), rhs_offset = grid.rhs_offset(), size = row_count();
  const auto leading_span_count = static_cast<Index>(grid.spans.size()) - 1;
  const auto add_rows = [=, hats = span_hats_](auto depth) {
    for (Index i = 0; i < size; ++i) {
      double* const cell = moments + cells[i] * cell_stride;
      const double* const products = last_span + kRowProductStride * i;
      ProductTensor{hats.data(), i}.accumulate(
          depth, matrix_scales[i] * ProductPacket::Map(products), cell);
      HatTensor{hats.data(), i}.accumulate(
          depth, rhs_scales[i] * HatPacket::Map(products + kHatOffset), cell + rhs_offset);
    }
  };
  dispatch_constant<ProductTensor::kMaxUnrolledDepth>(leading_span_count, add_rows);
}

// Returns the dense vectors of one span: its hat products if `is_matrix`, otherwise its hats.
// The sum for a hat or its square is assigned entirely to one of the hat's two cells. That is
// equivalent, because the assembly of the matrix adds both cells.
GridTile::SpanRows GridTile::get_span_rows(const NodalGrid& grid, std::size_t span,
                                           bool is_matrix) {
  // The strides of this span between cells and within a cell.
  Index cell_stride = grid.cell_stride(), entry_stride = 1;
  for (std::size_t j = span + 1; j < grid.spans.size(); ++j) {
    cell_stride *= NodalGrid::count_cells(grid.span_sizes[j]);
    // A span has 2 right-hand sides or 3 matrix moments. The last span's 3 are padded to 4.
    entry_stride *= !is_matrix ? 2 : entry_stride == 1 ? 4 : 3;
  }
  const AxisCache& cache = get_hat_range(grid.spans[span]);
  // Each further cell adds 2^shift vectors.
  const Index shift = is_matrix ? 1 : 0;
  const Index last_cell = NodalGrid::count_cells(cache.hat_count) - 1;
  SpanRows span_rows{get_hat_vectors(grid.spans[span]) + shift * cache.hat_count * stride(),
                     ((cache.hat_count - 1) << shift) + 1,
                     {}};
  for (Index k = 0; k < span_rows.vector_count; ++k) {
    const Index cell = std::min(k >> shift, last_cell);
    span_rows.moment_offsets[k] =
        (cache.first_hat + cell) * cell_stride + (k - (cell << shift)) * entry_stride;
  }
  return span_rows;
}

// Adds the matrix moments if `is_matrix`, otherwise the right-hand sides, for the spans from `span`
// on. `scales` holds, per row, the row's factor times one vector of each earlier span.
// The recursion ends at the last two spans, whose moments are blocks of dot products.
void GridTile::add_moments_by_hat(const NodalGrid& grid, bool is_matrix, std::size_t span,
                                  const double* scales, double* moments) {
  const std::size_t remaining_span_count = grid.spans.size() - span;
  // A grid with a single span uses a vector of ones as the first operand of its dot products.
  const SpanRows a = remaining_span_count == 1 ? SpanRows{ones_.data(), 1, {}}
                                               : get_span_rows(grid, span, is_matrix);
  if (remaining_span_count > 2) {
    double* const inner_scales = get_scratch(span + 2);
    for (Index p = 0; p < a.vector_count; ++p) {
      const double* const vector = a.vectors + p * stride();
      for (Index i = 0, size = row_count(); i < size; i += Tile::kBatchSize) {
        Batch::Map(inner_scales + i) = Batch::Map(scales + i) * Batch::Map(vector + i);
      }
      add_moments_by_hat(grid, is_matrix, span + 1, inner_scales, moments + a.moment_offsets[p]);
    }
    return;
  }
  const SpanRows b = get_span_rows(grid, grid.spans.size() - 1, is_matrix);
  std::array<double, kBlockSize * kBlockSize> sums;
  for (Index p = 0; p < a.vector_count; p += kBlockSize) {
    for (Index q = 0; q < b.vector_count; q += kBlockSize) {
      const Index block_height = std::min(kBlockSize, a.vector_count - p);
      const Index block_width = std::min(kBlockSize, b.vector_count - q);
      const auto kernel = kBlockKernels[(block_height - 1) * kBlockSize + block_width - 1];
      kernel(scales, a.vectors + p * stride(), b.vectors + q * stride(), stride(), row_count(),
             sums.data());
      for (Index i = 0; i < block_height; ++i) {
        for (Index j = 0; j < block_width; ++j) {
          moments[a.moment_offsets[p + i] + b.moment_offsets[q + j]] += sums[i * kBlockSize + j];
        }
      }
    }
  }
}

// Writes the prediction u of each loaded row, or (u - h y) / (1 - h) if `is_leave_one_out`, where h
// is the row's leverage and y its target. `table` has the layout of the moments, with coefficients
// as the right-hand sides and entries of the inverse matrix as the matrix moments.
void GridTile::predict(const NodalGrid& grid, const double* table, bool is_leave_one_out,
                       double* output) {
  locate_cells(grid);
  const double* const last_span = get_row_products(grid.spans.back());
  const std::int32_t* const cells = cell_indices_.data();
  double* const unscaled_leverages = get_scratch(0);
  const Index cell_stride = grid.cell_stride(), rhs_offset = grid.rhs_offset(), size = row_count();
  const auto leading_span_count = static_cast<Index>(grid.spans.size()) - 1;
  const auto evaluate_rows = [=, hats = span_hats_](auto depth) {
    for (Index i = 0; i < size; ++i) {
      const double* const cell = table + cells[i] * cell_stride;
      const double* const products = last_span + kRowProductStride * i;
      const double value = (HatTensor{hats.data(), i}.contract(depth, cell + rhs_offset) *
                            HatPacket::Map(products + kHatOffset))
                               .sum();
      if (is_leave_one_out) {
        unscaled_leverages[i] =
            (ProductTensor{hats.data(), i}.contract(depth, cell) * ProductPacket::Map(products))
                .sum();
      }
      output[i] = value;
    }
  };
  dispatch_constant<ProductTensor::kMaxUnrolledDepth>(leading_span_count, evaluate_rows);
  const double* const scalars = multiply_scalar_axes(grid);
  const double* const weights = weights_.data();
  const double* const targets = targets_.data();
  for (Index i = 0; !is_leave_one_out && i < size; ++i) output[i] *= scalars[i];
  for (Index i = 0; is_leave_one_out && i < size; ++i) {
    const double leverage = unscaled_leverages[i] * scalars[i] * scalars[i] * weights[i];
    const double loo_prediction = (output[i] * scalars[i] - leverage * targets[i]) / (1 - leverage);
    // A row that alone determines a coefficient has the leverage 1. Without that row the prediction
    // is undetermined, and is set to 0.
    output[i] = leverage < 1 - 1e-6 ? loo_prediction : 0.0;
  }
}

}  // namespace sgct
