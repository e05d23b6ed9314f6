// Evaluates several *expansions* (linear combinations) of the same hierarchical functions at once.
// coefficient_rows_ maps a function's *position*, its index in the space, to a row of
// coefficients_, which has one column per expansion. Row 0 is zero, and serves the unlisted
// positions.
#include "core/expansion_batch.h"

#include <Eigen/Core>
#include <utility>

#include "core/term_traversal.h"

namespace sgct {
namespace {

// The expansions are evaluated in SIMD blocks of this size.
constexpr Index kBlockSize = 16;
using Block = Eigen::Array<double, kBlockSize, 1>;

}  // namespace

ExpansionBatch::ExpansionBatch(Space space, const std::vector<Index>& positions,
                               const float* coefficients, Index expansion_count)
    : space_(std::move(space)),
      expansion_count_(expansion_count),
      stride_((expansion_count + kBlockSize - 1) / kBlockSize * kBlockSize),
      coefficient_rows_(space_.size()),
      coefficients_((positions.size() + 1) * stride_) {
  require(expansion_count > 0, "coefficients has ", expansion_count,
          " columns; expected at least 1");
  for (const Space::Node& node : space_.nodes()) {
    require(node.corner_count == 1, "terms must be hierarchical, but one has a nodal axis");
  }
  for (Index i = 0; i < static_cast<Index>(positions.size()); ++i) {
    space_.require_position(positions[i]);
    coefficient_rows_[positions[i]] = static_cast<std::int32_t>(i + 1);
    std::copy_n(coefficients + i * expansion_count, expansion_count,
                &coefficients_[(i + 1) * stride_]);
  }
}

void ExpansionBatch::predict(const RowBatch& rows, double* values, Executor& executor) const {
  const double cost_per_row = space_.cost_per_row() * static_cast<double>(stride_) / 4;
  executor.for_each_range(rows.row_count, cost_per_row, [&](Index begin, Index end) {
    Tile tile(space_, rows, 2 * Tile::kBatchSize);
    const Vector ones(tile.capacity(), 1.0);
    Vector sums;               // shape (tile rows, stride_)
    Executor serial_executor;  // all terms add to the same sums
    const auto add_term = [&](Index term, const std::int32_t* indices, const double* term_values) {
      const std::int32_t* const term_rows = &coefficient_rows_[space_.get_term_offset(term)];
      for (Index i = 0; i < tile.row_count(); ++i) {
        const double* coefficients =
            &coefficients_[term_rows[indices != nullptr ? indices[i] : 0] * stride_];
        for (Index k = 0; k < stride_; k += kBlockSize) {
          Block::Map(&sums[i * stride_ + k]) += term_values[i] * Block::Map(coefficients + k);
        }
      }
    };
    tile.for_each_tile(begin, end, executor, [&] {
      sums.assign(tile.row_count() * stride_, 0.0);
      traverse_terms(space_, tile, ones.data(), serial_executor, add_term);
      for (Index i = 0; i < tile.row_count(); ++i) {
        std::copy_n(&sums[i * stride_], expansion_count_,
                    values + (tile.first_row() + i) * expansion_count_);
      }
    });
  });
}

}  // namespace sgct
