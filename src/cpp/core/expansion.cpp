// Evaluates a linear combination of tensor-product basis functions, and its Jacobian.
//
// - An *axis* is a 1-D basis, and a *term* is a tensor product of axes. Terms with the same leading
//   axes share nodes of a *prefix tree*, which has one axis per node.
// - A *position* is a function's index in the concatenation of all terms.
// - A *tile* is a short range of consecutive rows, on which all axes have been evaluated.
#include "core/expansion.h"

#include <utility>

#include "core/gather.h"
#include "core/tile.h"

namespace sgct {
namespace {

// Evaluates an expansion on one tile by Horner's scheme on the prefix tree of its terms. In
// preorder, a node finds the corners (the active functions) of each row. In postorder, it
// multiplies the sum of its subtree by the value of its axis and adds the result to its parent's
// sum. Its contribution to the derivative with respect to its column is the product of its
// ancestors' values, its slope and that sum, so one traversal also yields the whole Jacobian.
template <bool kWithJacobian>
class TermEvaluator {
 public:
  // `jacobian_stride` is the distance between the derivatives for consecutive columns.
  TermEvaluator(const Space& space, const Vector& coefficients, const Tile& tile,
                Index jacobian_stride)
      : space_(space),
        coefficients_(coefficients),
        tile_(tile),
        jacobian_stride_(jacobian_stride),
        frames_(space.depth() + 1) {
    for (const Space::Node& node : space.nodes()) {
      Frame& frame = frames_[node.depth + 1];
      if (static_cast<Index>(frame.corner_offsets.size()) < node.corner_count) {
        frame.corner_offsets.resize(node.corner_count);
      }
    }
    for (Frame& frame : frames_) {
      frame.indices.resize(tile.capacity());
      frame.sums.resize(frame.corner_offsets.size() * tile.capacity());
      if (kWithJacobian) frame.products.assign(frame.sums.size(), 1.0);
    }
  }

  // Writes the values at the loaded rows of the tile, and adds their derivatives to `jacobian`.
  void evaluate_tile(double* values, double* jacobian) {
    row_count_ = tile_.row_count();
    jacobian_ = jacobian;
    std::fill_n(frames_[0].sums.begin(), row_count_, 0.0);
    for (const Index root : space_.roots()) visit_node(root, true);
    std::copy_n(frames_[0].sums.begin(), row_count_, values);
  }

 private:
  // The state of the current node at one depth. frames_[0] is the parent of all roots.
  struct Frame {
    AlignedVector<std::int32_t> indices;   // per row, the index of its first corner
    std::vector<Index> corner_offsets{0};  // per corner, its index relative to the first corner
    Vector sums;                           // shape (corners, rows): the sum of the subtree
    Vector products;                       // shape (corners, rows): the product from the root
  };

  // Adds the subtree of a node to its parent's frame. If `has_scalar_parent`, the parent has only
  // one function, so its indices are all zero and have not been written.
  void visit_node(Index node_index, bool has_scalar_parent) {
    const Space::Node& node = space_.nodes()[node_index];
    const Axis& axis = space_.axes()[node.axis_index];
    const AxisValues& axis_values = tile_.get_axis_values(node.axis_index);
    Frame& parent = frames_[node.depth];
    Frame& frame = frames_[node.depth + 1];
    const Index row_count = row_count_;
    // The parent's corner is corner >> side_bit, and the side on this axis is corner & side_bit.
    const int side_bit = axis.active_count() - 1;
    const bool is_leaf = node.subtree_end == node_index + 1;

    const auto axis_size = static_cast<std::int32_t>(axis.size());
    std::int32_t* __restrict const indices = frame.indices.data();
    if (!has_scalar_parent) {
      for (Index i = 0; i < row_count; ++i) {
        indices[i] = parent.indices[i] * axis_size + axis_values.indices[i];
      }
    } else if (node.size > 1) {
      std::copy_n(axis_values.indices, row_count, indices);
    }

    for (Index corner = 0; corner < node.corner_count; ++corner) {
      frame.corner_offsets[corner] =
          parent.corner_offsets[corner >> side_bit] * axis_size + (corner & side_bit);
    }
    // All entries of `indices` are less than this.
    const Index table_size = node.size - frame.corner_offsets[node.corner_count - 1];
    for (Index corner = 0; corner < node.corner_count; ++corner) {
      const double* table = node.term_index < 0
                                ? nullptr
                                : &coefficients_[space_.get_term_offset(node.term_index) +
                                                 frame.corner_offsets[corner]];
      // A subtree's sum starts at the node's coefficient. A leaf adds it directly to the parent.
      const auto initialize_sums = [&](auto get_coefficient) {
        if (is_leaf) return add_to_parent(node, corner, get_coefficient);
        double* __restrict const sums = &frame.sums[corner * row_count];
        for (Index i = 0; i < row_count; ++i) sums[i] = get_coefficient(i);
      };
      // The coefficient is the same for all rows if no term ends at this node (zero), or if the
      // term has one function. Otherwise it is looked up per row, by try_gather if possible.
      if (table == nullptr || node.size == 1) {
        initialize_sums(
            [coefficient = table != nullptr ? *table : 0.0](Index) { return coefficient; });
      } else if (double* const gathered = &frame.sums[corner * row_count];
                 try_gather(table, table_size, indices, row_count, gathered)) {
        if (is_leaf) add_to_parent(node, corner, [gathered](Index i) { return gathered[i]; });
      } else {
        initialize_sums([table, indices](Index i) { return table[indices[i]]; });
      }
      for (Index i = 0; kWithJacobian && !is_leaf && i < row_count; ++i) {
        frame.products[corner * row_count + i] =
            parent.products[(corner >> side_bit) * row_count + i] *
            axis_values.values[corner & side_bit][i];
      }
    }
    if (is_leaf) return;
    for (Index child = node_index + 1; child < node.subtree_end;
         child = space_.nodes()[child].subtree_end) {
      visit_node(child, node.size == 1);
    }
    for (Index corner = 0; corner < node.corner_count; ++corner) {
      add_to_parent(node, corner,
                    [sums = &frame.sums[corner * row_count]](Index i) { return sums[i]; });
    }
  }

  // For each row i, adds get_sum(i) times the value of the node's axis at `corner` to the parent's
  // sum, and the corresponding derivative to the Jacobian.
  template <typename GetSum>
  void add_to_parent(const Space::Node& node, Index corner, GetSum get_sum) {
    const Axis& axis = space_.axes()[node.axis_index];
    const int side_bit = axis.active_count() - 1;
    const Index row_count = row_count_;
    const Index parent_offset = (corner >> side_bit) * row_count;
    const double* const values = tile_.get_axis_values(node.axis_index).values[corner & side_bit];
    double* __restrict const parent_sums = &frames_[node.depth].sums[parent_offset];
    if constexpr (kWithJacobian) {
      const double* const slopes = tile_.get_axis_values(node.axis_index).slopes[corner & side_bit];
      const double* const parent_products = &frames_[node.depth].products[parent_offset];
      double* __restrict const derivatives =
          jacobian_ + space_.transforms()[axis.transform_index].column * jacobian_stride_;
      for (Index i = 0; i < row_count; ++i) {
        const double subtree_sum = get_sum(i);
        parent_sums[i] += subtree_sum * values[i];
        derivatives[i] += subtree_sum * slopes[i] * parent_products[i];
      }
    } else {
      for (Index i = 0; i < row_count; ++i) parent_sums[i] += get_sum(i) * values[i];
    }
  }

  const Space& space_;
  const Vector& coefficients_;
  const Tile& tile_;
  Index jacobian_stride_;
  std::vector<Frame> frames_;
  Index row_count_ = 0;
  double* jacobian_ = nullptr;
};

}  // namespace

Expansion::Expansion(Space space, const std::vector<Index>& positions, const Vector& coefficients)
    : space_(std::move(space)), coefficients_(space_.size()) {
  require_size("coefficients", coefficients, static_cast<Index>(positions.size()));
  for (std::size_t i = 0; i < positions.size(); ++i) {
    space_.require_position(positions[i]);
    coefficients_[positions[i]] += coefficients[i];
  }
}

template <bool kWithJacobian>
void Expansion::evaluate(const RowBatch& rows, double* values, double* jacobian,
                         Executor& executor) const {
  executor.for_each_range(rows.row_count, space_.cost_per_row(), [&](Index begin, Index end) {
    Tile tile(space_, rows, Tile::kDefaultCapacity, kWithJacobian);
    TermEvaluator<kWithJacobian> evaluator(space_, coefficients_, tile, rows.row_count);
    tile.for_each_tile(begin, end, executor, [&] {
      for (Index column = 0; kWithJacobian && column < rows.column_count; ++column) {
        std::fill_n(jacobian + column * rows.row_count + tile.first_row(), tile.row_count(), 0.0);
      }
      evaluator.evaluate_tile(values + tile.first_row(),
                              kWithJacobian ? jacobian + tile.first_row() : nullptr);
    });
  });
}

void Expansion::predict(const RowBatch& rows, double* values, Executor& executor) const {
  evaluate<false>(rows, values, nullptr, executor);
}

void Expansion::predict_with_jacobian(const RowBatch& rows, double* values, double* jacobian,
                                      Executor& executor) const {
  evaluate<true>(rows, values, jacobian, executor);
}

}  // namespace sgct
