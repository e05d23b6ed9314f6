// Evaluates hierarchical terms on a *tile*, a short range of consecutive rows. A *term* is a tensor
// product of 1-D bases (*axes*), and at most one of its functions is *active* (nonzero) at a row.
// Terms with the same leading axes share nodes of a prefix tree, which is stored in preorder.
#include "core/term_traversal.h"

#include <Eigen/Core>
#include <array>
#include <cmath>

namespace sgct {
namespace {

using SumPair = Eigen::Array2d;
using ArrayView = Eigen::Map<const Eigen::ArrayXd>;

// Adds get_pair(i) to the two sums of function indices[i], for each i < row_count. In a small term,
// consecutive rows often update the same function, which serializes the additions. The rows of such
// a term therefore rotate among four accumulators per function.
template <typename GetPair>
void scatter_add(const std::int32_t* indices, Index row_count, Index term_size, double* sums,
                 GetPair get_pair) {
  constexpr Index kMaxSmallTermSize = 16, kCopyCount = 4;
  if (term_size > kMaxSmallTermSize) {
    for (Index i = 0; i < row_count; ++i) SumPair::Map(sums + 2 * Index{indices[i]}) += get_pair(i);
    return;
  }
  std::array<SumPair, kMaxSmallTermSize * kCopyCount> accumulators;
  std::fill_n(accumulators.begin(), term_size * kCopyCount, SumPair::Zero());
  Index i = 0;
  for (; i + kCopyCount <= row_count; i += kCopyCount) {
    for (Index copy = 0; copy < kCopyCount; ++copy) {
      accumulators[indices[i + copy] * kCopyCount + copy] += get_pair(i + copy);
    }
  }
  for (; i < row_count; ++i) accumulators[indices[i] * kCopyCount] += get_pair(i);
  for (Index k = 0; k < term_size * kCopyCount; ++k) {
    SumPair::Map(sums + 2 * (k / kCopyCount)) += accumulators[k];
  }
}

}  // namespace

// Calls visit(term, indices, values) per term, with each row's active function and its value times
// `row_scales`. `indices` is null if the term has only one function.
void traverse_terms(const Space& space, const Tile& tile, const double* row_scales,
                    Executor& executor, const TermVisitor& visit) {
  const Index row_count = tile.row_count();
  const auto root_count = static_cast<Index>(space.roots().size());
  const double cost = space.cost_per_row() * static_cast<double>(row_count);
  executor.parallel_for(root_count, cost, [&](Index task) {
    // One column per depth. They are not initialized, because for a root with a single term that
    // would cost more than the traversal.
    Eigen::ArrayXXd values(row_count, space.depth());
    Eigen::Array<std::int32_t, Eigen::Dynamic, Eigen::Dynamic> index_buffer(row_count,
                                                                            space.depth());
    std::vector<const std::int32_t*> indices_by_depth(space.depth() + 1, nullptr);
    const Index root = space.roots()[task];
    for (Index node_index = root; node_index < space.nodes()[root].subtree_end; ++node_index) {
      const Space::Node& node = space.nodes()[node_index];
      require(node.corner_count == 1, "terms must be hierarchical, but one has a nodal axis");
      const AxisValues& axis_values = tile.get_axis_values(node.axis_index);
      const double* parent_values = node.depth == 0 ? row_scales : &values(0, node.depth - 1);
      values.col(node.depth) =
          ArrayView(parent_values, row_count) * ArrayView(axis_values.values[0], row_count);

      const auto axis_size = static_cast<std::int32_t>(space.axes()[node.axis_index].size());
      const std::int32_t* const parent_indices = indices_by_depth[node.depth];
      const std::int32_t*& indices = indices_by_depth[node.depth + 1];
      // If the axis or the parent has one function, the other's indices apply without a copy.
      if (axis_size == 1 || parent_indices == nullptr) {
        indices = axis_size == 1 ? parent_indices : axis_values.indices;
      } else {
        std::int32_t* __restrict const flat_indices = &index_buffer(0, node.depth);
        for (Index i = 0; i < row_count; ++i) {
          flat_indices[i] = parent_indices[i] * axis_size + axis_values.indices[i];
        }
        indices = flat_indices;
      }
      if (node.term_index >= 0) visit(node.term_index, indices, &values(0, node.depth));
    }
  });
}

// Returns two interleaved sums per function phi, with the row weights w: the sum of w * phi *
// target, then the sum of w * phi^2 (kSquares) or of w where phi is nonzero (kSupport).
Vector compute_function_sums(const Space& space, const RowBatch& rows, SumType sum_type,
                             Executor& executor) {
  rows.require_targets();
  const auto add_range = [&](Index begin, Index end, double* sums) {
    Tile tile(space, rows, 2 * Tile::kDefaultCapacity);
    // Values and targets are scaled by sqrt(w), so that both sums are plain products.
    Vector sqrt_weights(tile.capacity()), scaled_targets(tile.capacity());
    const auto add_term = [&](Index term, const std::int32_t* indices, const double* values) {
      double* const term_sums = sums + 2 * space.get_term_offset(term);
      const Index row_count = tile.row_count();
      const double* const targets = scaled_targets.data();
      const ArrayView value_array(values, row_count);
      if (indices == nullptr) {
        const ArrayView sqrt_weight_array(sqrt_weights.data(), row_count);
        term_sums[0] += (value_array * ArrayView(targets, row_count)).sum();
        term_sums[1] += sum_type == SumType::kSquares
                            ? value_array.square().sum()
                            : (value_array != 0).select(sqrt_weight_array.square(), 0.0).sum();
      } else if (sum_type == SumType::kSquares) {
        scatter_add(indices, row_count, space.get_term_size(term), term_sums,
                    [=](Index i) -> SumPair { return values[i] * SumPair(targets[i], values[i]); });
      } else {
        scatter_add(indices, row_count, space.get_term_size(term), term_sums, [&](Index i) {
          return SumPair(values[i] * targets[i],
                         values[i] != 0 ? sqrt_weights[i] * sqrt_weights[i] : 0.0);
        });
      }
    };
    tile.for_each_tile(begin, end, executor, [&] {
      for (Index i = 0; i < tile.row_count(); ++i) {
        sqrt_weights[i] = std::sqrt(rows.get_weight(tile.first_row() + i));
        scaled_targets[i] = sqrt_weights[i] * rows.targets[tile.first_row() + i];
      }
      traverse_terms(space, tile, sqrt_weights.data(), executor, add_term);
    });
  };
  return executor.sum_over_ranges(rows.row_count, space.cost_per_row(), 2 * space.size(),
                                  add_range);
}

}  // namespace sgct
