// Sorts rows into spatially close groups, so that many basis functions are zero on a whole group. A
// row's *key* has one bit per split of a transformed feature, and rows of equal key share a group.
#include "core/row_groups.h"

#include <array>
#include <limits>
#include <map>
#include <numeric>
#include <utility>

namespace sgct {
namespace {

// Rows are grouped only if less than this fraction of the functions is nonzero in a group.
constexpr double kMaxActiveFraction = 0.7;

// A split of the rows by one fractional bit of a transformed value: bit 0 changes at 1/2, bit 1
// also at 1/4 and 3/4, and so on.
struct BitSplit {
  Index transform_index;
  int bit;
  double separated_fraction;  // of the functions: those whose support lies on one side only
};

// Returns up to `max_split_count` splits with the largest separated fractions, or none if most
// functions would remain nonzero in each group.
std::vector<BitSplit> choose_splits(const Space& space, const std::vector<Index>& function_counts,
                                    Index max_split_count) {
  const auto total_count =
      static_cast<double>(std::reduce(function_counts.begin(), function_counts.end()));
  std::map<std::pair<int, Index>, double> fractions;  // by (bit, transform index)
  for (Index term = 0; term < space.term_count(); ++term) {
    for (const Index axis_index : space.get_term_axes(term)) {
      const Axis& axis = space.axes()[axis_index];
      for (int bit = 0; axis.basis != Basis::kCategory && axis.size() >> bit > 1; ++bit) {
        fractions[{bit, axis.transform_index}] +=
            static_cast<double>(function_counts[term]) / total_count;
      }
    }
  }
  std::vector<BitSplit> splits;
  splits.reserve(fractions.size());
  for (const auto& [key, fraction] : fractions) splits.push_back({key.second, key.first, fraction});
  std::stable_sort(splits.begin(), splits.end(), [](const BitSplit& a, const BitSplit& b) {
    return a.separated_fraction > b.separated_fraction;
  });
  splits.resize(std::min<Index>(max_split_count, static_cast<Index>(splits.size())));
  // A split removes half of its separated functions from a group. Splits are assumed independent.
  double active_fraction = 1;
  for (const BitSplit& split : splits) active_fraction *= 1 - split.separated_fraction / 2;
  return active_fraction < kMaxActiveFraction ? splits : std::vector<BitSplit>();
}

// Returns one key per row, with one bit per split. The first split is the most significant bit.
std::vector<std::int32_t> compute_group_keys(const Space& space,
                                             const std::vector<BitSplit>& splits,
                                             const RowBatch& rows, Executor& executor) {
  constexpr Index kBlockSize = 256;
  std::vector<std::int32_t> keys(rows.row_count);
  const double cost_per_row = 30.0 * static_cast<double>(splits.size());
  executor.for_each_range(rows.row_count, cost_per_row, [&](Index begin, Index end) {
    std::array<double, kBlockSize> u{};
    std::array<std::int32_t, kBlockSize> intervals{};
    for (Index first_row = begin; first_row < end; first_row += kBlockSize) {
      const Index row_count = std::min(kBlockSize, end - first_row);
      for (const BitSplit& split : splits) {
        const FeatureTransform& transform = space.transforms()[split.transform_index];
        rows.require_column(transform.column);
        rows.read_column(transform.column, first_row, row_count, u.data());
        transform.apply(u.data(), row_count, intervals.data(), nullptr);
        const double bin_count = 2 << split.bit;
        for (Index i = 0; i < row_count; ++i) {
          const double bin = std::min(bin_count - 1, std::max(0.0, u[i] * bin_count));
          keys[first_row + i] = 2 * keys[first_row + i] + (static_cast<std::int32_t>(bin) & 1);
        }
      }
    }
  });
  return keys;
}

}  // namespace

RowGroups::RowGroups(const Space& space, const std::vector<Index>& function_counts,
                     const RowBatch& rows, Index min_group_size, Executor& executor)
    : rows_(rows), group_ends_{rows.row_count} {
  // Each split halves the mean group size. The early returns leave all rows in one unsorted group.
  Index max_split_count = 0;
  while (rows.row_count >> (max_split_count + 1) >= min_group_size) ++max_split_count;
  if (max_split_count == 0 || rows.row_count > std::numeric_limits<std::int32_t>::max()) return;
  const std::vector<BitSplit> splits = choose_splits(space, function_counts, max_split_count);
  if (splits.empty()) return;

  // A counting sort. `cursors` holds first the count of each key, then its next output index.
  const std::vector<std::int32_t> keys = compute_group_keys(space, splits, rows, executor);
  std::vector<Index> cursors(Index{1} << splits.size());
  for (const std::int32_t key : keys) ++cursors[key];
  group_ends_.clear();
  Index end = 0, previous_group_end = 0;
  for (Index& cursor : cursors) {
    end += std::exchange(cursor, end);
    // A group of fewer than min_group_size / 2 rows is merged into the next one.
    if (end - previous_group_end >= min_group_size / 2) {
      group_ends_.push_back(end);
      previous_group_end = end;
    }
  }
  if (previous_group_end < end) group_ends_.push_back(end);
  order_.resize(rows.row_count);
  for (std::int32_t row = 0; row < rows.row_count; ++row) order_[cursors[keys[row]]++] = row;
  rows_.order = order_.data();
}

}  // namespace sgct
