// Point location in the Freudenthal triangulation of a lattice, for a batch of rows.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "core/lattice.h"

namespace sgct {

// Returns what a unit step along `axis` adds to a vertex key, modulo 2^32. Categorical column j of
// a lattice has the axis number Lattice::kMaxAxisCount + j.
constexpr VertexKey compute_key_increment(Index axis) {
  auto hash = static_cast<VertexKey>(axis + 1) * VertexKey{0x9E3779B9};
  hash = (hash ^ (hash >> 16)) * VertexKey{0x85EBCA6B};
  hash = (hash ^ (hash >> 13)) * VertexKey{0xC2B2AE35};
  return (hash ^ (hash >> 16)) | 1;
}

// The simplices that contain up to kBatchSize rows. The simplex of a row starts at the origin (the
// lowest corner) of its cell, and takes one step along each of the k axes, by descending fractional
// part of the row's coordinates. Corner j < k is the vertex after the step along axis j, and corner
// k is the origin.
template <Index kBatchSize>
class SimplexBatch {
 public:
  // Indexed as [corner][row].
  template <typename T>
  using CornerArray = std::array<std::array<T, kBatchSize>, Lattice::kMaxAxisCount + 2>;
  alignas(64) CornerArray<VertexKey> keys;
  alignas(64) CornerArray<double> weights;  // the barycentric coordinates

  // Fills `keys` and `weights` for the rows [first_row, first_row + row_count). The entries from
  // `row_count` on are unspecified.
  void locate_rows(const Lattice& lattice, const RowBatch& rows, Index first_row, Index row_count) {
    const auto axis_count = static_cast<Index>(lattice.columns.size());
    std::array<VertexKey, kBatchSize> origin_keys{};
    std::array<double, kBatchSize> values{};
    for (Index j = 0; j < static_cast<Index>(lattice.categorical_columns.size()); ++j) {
      rows.read_column(lattice.categorical_columns[j], first_row, row_count, values.data());
      const VertexKey increment = compute_key_increment(Lattice::kMaxAxisCount + j);
      for (Index i = 0; i < kBatchSize; ++i) {
        origin_keys[i] += static_cast<VertexKey>(floor_to_int32(values[i])) * increment;
      }
    }
    for (Index j = 0; j < axis_count; ++j) {
      rows.read_column(lattice.columns[j], first_row, row_count, values.data());
      const double scale = lattice.scales[j], shift = lattice.shifts[j];
      const VertexKey increment = compute_key_increment(j);
      for (Index i = 0; i < kBatchSize; ++i) {
        const double coordinate = values[i] * scale + shift;
        const std::int32_t cell = floor_to_int32(coordinate);
        origin_keys[i] += static_cast<VertexKey>(cell) * increment;
        fractions_[j][i] = std::min(std::max(coordinate - cell, 0.0), 1.0);
        // A rank has 24 bits of the fraction, then 6 bits of the axis, so that all ranks differ.
        ranks_[j][i] = static_cast<std::int32_t>(fractions_[j][i] * (1 << 24) + 1) * 64 +
                       static_cast<std::int32_t>(j);
      }
    }
    // Comparing all pairs of axes avoids a sort, and so vectorizes over the rows. The origin
    // precedes all steps, like a step with the fraction 1.
    ranks_[axis_count].fill(std::numeric_limits<std::int32_t>::max());
    fractions_[axis_count].fill(1);
    fractions_[kSentinel].fill(0);
    for (Index j = 0; j <= axis_count; ++j) {
      std::array<VertexKey, kBatchSize> corner_keys = origin_keys;
      std::array<std::int32_t, kBatchSize> next_ranks;  // of the step after corner j
      next_ranks.fill(kSentinel);
      for (Index axis = 0; axis < axis_count; ++axis) {
        const VertexKey increment = kKeyIncrements[axis];
        for (Index i = 0; i < kBatchSize; ++i) {
          const bool is_step_taken = ranks_[axis][i] >= ranks_[j][i];
          corner_keys[i] += is_step_taken ? increment : 0;
          next_ranks[i] = std::max(next_ranks[i], is_step_taken ? 0 : ranks_[axis][i]);
        }
      }
      keys[j] = corner_keys;
      for (Index i = 0; i < kBatchSize; ++i) {
        weights[j][i] = fractions_[j][i] - fractions_[next_ranks[i] & 63][i];
      }
    }
  }

 private:
  // A dummy step with the fraction 0, which follows the last step.
  static constexpr std::int32_t kSentinel = Lattice::kMaxAxisCount + 1;
  static constexpr auto kKeyIncrements = [] {
    std::array<VertexKey, Lattice::kMaxAxisCount> increments{};
    for (Index j = 0; j < Lattice::kMaxAxisCount; ++j) increments[j] = compute_key_increment(j);
    return increments;
  }();

  // Returns floor(coordinate), clamped to [-1e9, 1e9].
  static std::int32_t floor_to_int32(double coordinate) {
    const double lower_clamped = coordinate > -1e9 ? coordinate : -1e9;
    const auto truncated = static_cast<std::int32_t>(lower_clamped < 1e9 ? lower_clamped : 1e9);
    return truncated - static_cast<std::int32_t>(truncated > lower_clamped);
  }

  alignas(64) CornerArray<double> fractions_;
  alignas(64) CornerArray<std::int32_t> ranks_;
};

}  // namespace sgct
