// Assembles the normal equations B'WB and B'Wy of selected hierarchical functions. B holds their
// values at the rows, W the row weights, and y the targets. A *term* is a tensor product of 1-D
// bases, of whose functions at most one is nonzero at a row. A *position* is a function's index in
// the concatenation of all terms. The functions from `first_new` on are *new*: only their equations
// are computed.
//
// The design matrix B is stored for one block of rows at a time, as one sparse column per function.
// A few columns are scattered into a dense panel (see panel.h), and every later column is
// multiplied by that panel to give its entries of B'WB. The cost is nonzeros times functions, all
// in SIMD instructions. Where it saves time, a block contains spatially close rows (see
// row_groups.h), and the functions that are zero on the block are skipped.
#include "core/gram.h"

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/panel.h"
#include "core/row_groups.h"
#include "core/term_traversal.h"

namespace sgct {
namespace {

// A row index within a block must fit in std::uint16_t.
constexpr Index kMaxBlockRows = 2048;
constexpr Index kPrefetchDistance = 4;  // in functions

// The order in which the functions are processed, and the memory layout of their sums.
//
// The existing functions precede the new ones. Each part is sorted from dense to sparse, so that of
// any pair the denser function is in the panel. A function's index in this order is its *rank*.
// Each panel stores `panel_width` sums per rank, from get_first_row() on. The sums of B'Wy follow
// those of the last panel.
struct GramLayout {
  GramLayout(const Space& space, const std::vector<Index>& positions, Index first_new,
             Index panel_width)
      : function_count(static_cast<Index>(positions.size())),
        first_new(first_new),
        panel_width(panel_width),
        function_by_rank(function_count),
        ranks_by_term(space.term_count()),
        slot_by_position(space.size(), -1) {
    std::vector<Index> term_offsets(space.term_count()), term_indices;
    for (Index term = 0; term < space.term_count(); ++term) {
      term_offsets[term] = space.get_term_offset(term);
    }
    for (const Index position : positions) {
      space.require_position(position);
      const auto next_term = std::upper_bound(term_offsets.begin(), term_offsets.end(), position);
      term_indices.push_back(next_term - term_offsets.begin() - 1);
    }
    std::iota(function_by_rank.begin(), function_by_rank.end(), 0);
    std::stable_sort(function_by_rank.begin(), function_by_rank.end(), [&](Index a, Index b) {
      return std::pair(a >= first_new, space.get_term_size(term_indices[a])) <
             std::pair(b >= first_new, space.get_term_size(term_indices[b]));
    });
    for (Index rank = 0; rank < function_count; ++rank) {
      const Index term = term_indices[function_by_rank[rank]];
      const Index position = positions[function_by_rank[rank]];
      std::int32_t& slot = slot_by_position[position];
      require(slot < 0, "positions contains ", position, " more than once");
      slot = static_cast<std::int32_t>(ranks_by_term[term].size());
      ranks_by_term[term].push_back(rank);
      if (rank >= first_new) {
        nonzeros_per_row += 1.0 / static_cast<double>(space.get_term_size(term));
      }
    }
    for (Index first_rank = 0; first_rank < function_count; first_rank += panel_width) {
      const Index row_count = function_count - get_first_row(first_rank);
      panel_offsets.push_back(panel_offsets.back() + row_count * panel_width);
    }
  }

  // Returns the first rank that has sums in the panel that starts at `first_rank`.
  Index get_first_row(Index first_rank) const { return std::max(first_rank, first_new); }

  // The sum for the ranks row >= column is at get_column_offset(column) + row * panel_width.
  Index get_column_offset(Index column) const {
    const Index lane = column % panel_width;
    return panel_offsets[column / panel_width] - get_first_row(column - lane) * panel_width + lane;
  }

  Index function_count, first_new, panel_width;
  std::vector<Index> function_by_rank;  // indices into `positions`
  std::vector<std::vector<Index>> ranks_by_term;
  std::vector<std::int32_t> slot_by_position;  // an index into ranks_by_term[term], or -1
  std::vector<Index> panel_offsets{0};
  double nonzeros_per_row = 0;  // the expected number, among the new functions
};

// One block of rows of sqrt(W) B, in a sparse column format.
template <typename Scalar>
class DesignBlock {
 public:
  DesignBlock(const Space& space, const GramLayout& layout, Index capacity)
      : space_(space),
        layout_(layout),
        values_(capacity + kLaneCount<Scalar>, space.term_count()),
        row_indices_(capacity, space.term_count()),
        columns_(layout.function_count) {}

  // Stores the columns of one term, given as the arguments of a TermVisitor, by a counting sort of
  // its nonzeros. Different terms may be stored concurrently.
  void store_term(Index term, const std::int32_t* indices, const double* term_values,
                  Index row_count) {
    const std::vector<Index>& ranks = layout_.ranks_by_term[term];
    if (ranks.empty()) return;
    Scalar* const values = &values_(0, term);
    std::uint16_t* const row_indices = &row_indices_(0, term);
    const std::int32_t* const slots = &layout_.slot_by_position[space_.get_term_offset(term)];
    // If the same function is active in all rows, its column is dense and the others are empty.
    if (indices == nullptr || (indices[0] == indices[row_count - 1] &&
                               std::equal(indices + 1, indices + row_count, indices))) {
      for (const Index rank : ranks) columns_[rank] = {};
      const std::int32_t slot = slots[indices == nullptr ? 0 : indices[0]];
      if (slot < 0) return;
      std::copy_n(term_values, row_count, values);
      columns_[ranks[slot]] = {values, nullptr, row_count};
      return;
    }
    std::array<std::uint16_t, kMaxBlockRows> nonzero_rows;
    std::array<std::int32_t, kMaxBlockRows> nonzero_slots;
    // A branchless filter keeps the rows whose active function is selected and nonzero.
    Index nonzero_count = 0;
    for (Index i = 0; i < row_count; ++i) {
      nonzero_rows[nonzero_count] = static_cast<std::uint16_t>(i);
      nonzero_slots[nonzero_count] = slots[indices[i]];
      nonzero_count += static_cast<Index>((slots[indices[i]] >= 0) & (term_values[i] != 0));
    }
    // `cursors` holds first the count of each slot, then its next output index.
    std::vector<std::int32_t> cursors(ranks.size());
    for (Index k = 0; k < nonzero_count; ++k) ++cursors[nonzero_slots[k]];
    std::int32_t offset = 0;
    for (std::size_t slot = 0; slot < ranks.size(); ++slot) {
      columns_[ranks[slot]] = {values + offset, row_indices + offset, cursors[slot]};
      offset += std::exchange(cursors[slot], offset);
    }
    for (Index k = 0; k < nonzero_count; ++k) {
      const std::int32_t destination = cursors[nonzero_slots[k]]++;
      values[destination] = static_cast<Scalar>(term_values[nonzero_rows[k]]);
      row_indices[destination] = nonzero_rows[k];
    }
  }

  // Adds this block's part of B'WB to `sums`. All terms must have been stored.
  void add_gram(Index row_count, double cost, double* sums, Executor& executor) {
    active_ranks_.clear();
    for (Index rank = 0; rank < layout_.function_count; ++rank) {
      if (columns_[rank].length > 0) active_ranks_.push_back(rank);
    }
    // A panel of non-consecutive ranks adds its sums one by one, which costs more than skipping a
    // few functions saves.
    if (static_cast<Index>(active_ranks_.size()) > layout_.function_count * 7 / 8) {
      active_ranks_.resize(layout_.function_count);
      std::iota(active_ranks_.begin(), active_ranks_.end(), 0);
    }
    const Index panel_count = (static_cast<Index>(active_ranks_.size()) + kWidth - 1) / kWidth;
    executor.parallel_for(panel_count, cost, [&](Index panel_index) {
      add_panel(panel_index * kWidth, row_count, sums);
    });
  }

  // Adds this block's part of B'Wy to `rhs`, which has one entry per new rank. `scaled_targets` is
  // sqrt(W) y.
  void add_rhs(const Vector& scaled_targets, double* rhs) const {
    for (Index rank = layout_.first_new; rank < layout_.function_count; ++rank, ++rhs) {
      const SparseColumn& column = columns_[rank];
      if (column.row_indices == nullptr) {
        *rhs += Eigen::VectorX<Scalar>::Map(column.values, column.length)
                    .template cast<double>()
                    .dot(Eigen::VectorXd::Map(scaled_targets.data(), column.length));
        continue;
      }
      // Four accumulators rotate, so that an addition does not depend on the previous one.
      std::array<double, 4> sums{};
      column.for_each_entry([&](Index row, double value) {
        sums = {sums[1], sums[2], sums[3], sums[0] + value * scaled_targets[row]};
      });
      *rhs += sums[0] + sums[1] + sums[2] + sums[3];
    }
  }

 private:
  static constexpr Index kWidth = kPanelWidth<Scalar>;

  // A view of the stored entries of one function.
  struct SparseColumn {
    const Scalar* values = nullptr;
    const std::uint16_t* row_indices = nullptr;  // null if the column is dense
    Index length = 0;

    bool is_dense() const { return row_indices == nullptr && length > 0; }

    // Calls callback(row, value) for each stored entry.
    template <typename Callback>
    void for_each_entry(Callback callback) const {
      for (Index k = 0; k < length; ++k) {
        callback(row_indices != nullptr ? row_indices[k] : k, values[k]);
      }
    }
  };

  // Adds the products of the active functions [begin, begin + kWidth) with all new active functions
  // from `begin` on.
  void add_panel(Index begin, Index row_count, double* sums) const {
    const auto active_count = static_cast<Index>(active_ranks_.size());
    const Index column_count = std::min(kWidth, active_count - begin);
    Eigen::Array<Scalar, kWidth, Eigen::Dynamic> panel(kWidth, row_count);
    panel.setZero();
    std::array<Index, kWidth> column_offsets{};
    for (Index lane = 0; lane < column_count; ++lane) {
      const Index rank = active_ranks_[begin + lane];
      columns_[rank].for_each_entry([&](Index row, Scalar value) { panel(lane, row) = value; });
      column_offsets[lane] = layout_.get_column_offset(rank);
    }
    // If no rank up to the panel's last one was skipped, its lanes match those of a panel of
    // `sums`.
    const bool is_contiguous = active_ranks_[begin + column_count - 1] == begin + column_count - 1;
    // Adds the products of the panel with active function k.
    const auto add_products = [&](Index k, const Scalar* products) {
      const Index row_offset = active_ranks_[k] * kWidth;
      if (is_contiguous) {
        double* __restrict const output = sums + (column_offsets[0] + row_offset);
        for (Index lane = 0; lane < kWidth; ++lane) output[lane] += products[lane];
        return;
      }
      // These sums are scattered, and their cache misses would cost as much as the multiplication.
      const Index prefetch_offset =
          active_ranks_[std::min(k + kPrefetchDistance, active_count - 1)] * kWidth;
      const Index lane_count = std::min(column_count, k - begin + 1);
      for (Index lane = 0; lane < lane_count; ++lane) {
        Eigen::internal::prefetch(&sums[column_offsets[lane] + prefetch_offset]);
        sums[column_offsets[lane] + row_offset] += products[lane];
      }
    };
    const auto get_dense_row = [](Index row) { return row; };
    // Dense columns are buffered until there are kGroupSize of them.
    std::array<Index, kGroupSize> pending_indices{};
    std::array<const Scalar*, kGroupSize> pending_values{};
    Index pending_count = 0;
    const auto first_new =
        std::lower_bound(active_ranks_.begin() + begin, active_ranks_.end(), layout_.first_new);
    for (Index k = first_new - active_ranks_.begin(); k < active_count; ++k) {
      const SparseColumn& column = columns_[active_ranks_[k]];
      if (column.is_dense()) {
        pending_indices[pending_count] = k;
        pending_values[pending_count] = column.values;
        if (++pending_count < kGroupSize) continue;
        multiply_panel<kGroupSize>(
            panel.data(), pending_values.data(), row_count, get_dense_row,
            [&](Index v, const Scalar* products) { add_products(pending_indices[v], products); });
        pending_count = 0;
      } else if (column.length > 0) {
        multiply_panel<1>(
            panel.data(), &column.values, column.length,
            [&](Index i) { return Index{column.row_indices[i]}; },
            [&](Index, const Scalar* products) { add_products(k, products); });
      }
    }
    for (Index v = 0; v < pending_count; ++v) {
      multiply_panel<1>(
          panel.data(), &pending_values[v], row_count, get_dense_row,
          [&](Index, const Scalar* products) { add_products(pending_indices[v], products); });
    }
  }

  const Space& space_;
  const GramLayout& layout_;
  // Both arrays have one column per term. Those of values_ are padded to avoid cache set conflicts.
  Eigen::ArrayXX<Scalar> values_;
  Eigen::Array<std::uint16_t, Eigen::Dynamic, Eigen::Dynamic> row_indices_;
  std::vector<SparseColumn> columns_;  // indexed by rank
  std::vector<Index> active_ranks_;    // the functions that this block processes
};

// Converts `sums` from the panel layout to packed equations in the order of the positions.
NormalEquations pack_equations(const GramLayout& layout, const Vector& sums) {
  const Index function_count = layout.function_count;
  const Index first_offset = get_packed_offset(layout.first_new);
  NormalEquations equations{Vector(get_packed_offset(function_count) - first_offset),
                            Vector(function_count - layout.first_new)};
  std::vector<Index> column_offsets(function_count);
  for (Index rank = 0; rank < function_count; ++rank) {
    column_offsets[rank] = layout.get_column_offset(rank);
  }
  for (Index rank = layout.first_new; rank < function_count; ++rank) {
    const Index i = layout.function_by_rank[rank];
    for (Index other_rank = 0; other_rank <= rank; ++other_rank) {
      const Index j = layout.function_by_rank[other_rank];
      equations.gram[get_packed_offset(std::max(i, j)) + std::min(i, j) - first_offset] =
          sums[column_offsets[other_rank] + rank * layout.panel_width];
    }
    equations.rhs[i - layout.first_new] =
        sums[layout.panel_offsets.back() + rank - layout.first_new];
  }
  return equations;
}

// Assembles the equations from `first_new` on, with the products within a block of type `Scalar`.
template <typename Scalar>
NormalEquations accumulate_equations(const Space& space, const std::vector<Index>& positions,
                                     Index first_new, const RowBatch& unsorted_rows,
                                     Executor& executor) {
  const GramLayout layout(space, positions, first_new, kPanelWidth<Scalar>);
  // This estimate only schedules the threads. Its factor is empirical.
  const double gram_cost_per_row =
      0.25 * layout.nonzeros_per_row * static_cast<double>(layout.function_count);
  // Every block updates all sums, so a larger system uses longer blocks.
  const Index block_size = std::clamp<Index>(layout.function_count / 512 * 512, 256, kMaxBlockRows);

  std::vector<Index> function_counts;
  function_counts.reserve(layout.ranks_by_term.size());
  for (const auto& ranks : layout.ranks_by_term) {
    function_counts.push_back(static_cast<Index>(ranks.size()));
  }
  // Smaller groups skip more functions, but update the sums more often. The constants are
  // empirical.
  const Index min_group_size = std::max<Index>(96, layout.function_count / 14);
  const RowGroups groups(space, function_counts, unsorted_rows, min_group_size, executor);
  const RowBatch& rows = groups.rows();

  const auto add_range = [&](Index begin, Index end, double* sums) {
    Tile tile(space, rows, block_size);
    DesignBlock<Scalar> block(space, layout, tile.capacity());
    Vector sqrt_weights(tile.capacity()), scaled_targets(tile.capacity());
    groups.for_each_tile(tile, begin, end, executor, [&] {
      const Index row_count = tile.row_count();
      for (Index i = 0; i < row_count; ++i) {
        sqrt_weights[i] = std::sqrt(rows.get_weight(tile.first_row() + i));
        scaled_targets[i] = sqrt_weights[i] * rows.get_target(tile.first_row() + i);
      }
      traverse_terms(space, tile, sqrt_weights.data(), executor,
                     [&](Index term, const std::int32_t* indices, const double* values) {
                       block.store_term(term, indices, values, row_count);
                     });
      block.add_gram(row_count, gram_cost_per_row * static_cast<double>(row_count), sums, executor);
      block.add_rhs(scaled_targets, sums + layout.panel_offsets.back());
    });
  };
  const Index sum_count = layout.panel_offsets.back() + layout.function_count - first_new;
  const double cost_per_row = space.cost_per_row() + gram_cost_per_row;
  return pack_equations(
      layout, executor.sum_over_ranges(rows.row_count, cost_per_row, sum_count, add_range));
}

}  // namespace

// Returns the equations of the new functions. Those from `first_float32` on use single precision
// within a block of rows.
NormalEquations assemble_normal_equations(const Space& space, const std::vector<Index>& positions,
                                          Index first_new, Index first_float32,
                                          const RowBatch& rows, Executor& executor) {
  const auto function_count = static_cast<Index>(positions.size());
  rows.require_targets();
  require(first_new >= 0 && first_new <= function_count, "first_new=", first_new,
          " is out of range; expected 0 to ", function_count);
  if (first_float32 >= function_count) {
    return accumulate_equations<double>(space, positions, first_new, rows, executor);
  }
  NormalEquations equations;
  if (first_new < first_float32) {
    const std::vector<Index> float64_positions(positions.begin(),
                                               positions.begin() + first_float32);
    equations = accumulate_equations<double>(space, float64_positions, first_new, rows, executor);
  }
  equations.append(accumulate_equations<float>(space, positions, std::max(first_new, first_float32),
                                               rows, executor));
  return equations;
}

}  // namespace sgct
