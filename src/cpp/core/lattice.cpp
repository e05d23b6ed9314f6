// Selects and evaluates the basis functions of lattices.
//
// - A *lattice* is a shifted regular grid over k columns, whose cells are divided into simplices. A
//   row lies in one simplex, and has a barycentric *weight* for each of its k + 1 *corners*.
// - A *vertex* is a grid point. Its basis function is that weight, and its *key* is a 32-bit hash
//   of its coordinates. Only the vertices near rows are stored; the others have the coefficient 0.
#include "core/lattice.h"

#include <cmath>
#include <utility>

#include "core/knots.h"
#include "core/simplices.h"

namespace sgct {
namespace {

constexpr Index kBatchSize = 32;
// Odd multipliers for multiplicative hashing: the high bits of key * multiplier select a slot.
constexpr std::array<VertexKey, 2> kHashMultipliers{0x9E3779B1, 0x7FEB352D};

// Calls callback(simplices, first_row, row_count) for each batch of the rows [begin, end).
template <Index kSize, typename Callback>
void for_each_batch(const Lattice& lattice, const RowBatch& rows, Index begin, Index end,
                    Executor& executor, Callback callback) {
  constexpr Index kRowsPerCheck = 4096;
  SimplexBatch<kSize> simplices;
  for (Index first_row = begin; first_row < end; first_row += kSize) {
    if ((first_row - begin) % kRowsPerCheck == kRowsPerCheck - kSize) executor.check_cancellation();
    const Index row_count = std::min(kSize, end - first_row);
    simplices.locate_rows(lattice, rows, first_row, row_count);
    callback(simplices, first_row, row_count);
  }
}

// Counts keys approximately, in bounded memory and without branches. A hash slot is assigned
// permanently to the first key that it receives twice in succession. Collisions thus lose a few
// vertices, which the other lattices compensate for.
class KeyCounter {
 public:
  struct Entry {
    VertexKey key = 0;
    std::uint32_t count = 0;
  };

  explicit KeyCounter(double min_slot_count)
      : hash_shift_(32 - static_cast<int>(std::ceil(std::log2(min_slot_count + 2)))),
        entries_(std::size_t{1} << (32 - hash_shift_)) {}

  // Adds `increment`, which is 0 or 1, to the count of `key`.
  void add_key(VertexKey key, std::uint32_t increment) {
    Entry& entry = entries_[key * kHashMultipliers[0] >> hash_shift_];
    const auto is_match = static_cast<std::uint32_t>(entry.key == key);
    // All bits are set if `key` evicts the key in the slot.
    const std::uint32_t evict_mask =
        std::uint32_t{0} - (increment & ~is_match & static_cast<std::uint32_t>(entry.count < 2));
    entry = {(key & evict_mask) | (entry.key & ~evict_mask),
             (1 & evict_mask) | ((entry.count + (is_match & increment)) & ~evict_mask)};
  }

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  int hash_shift_;
  std::vector<Entry> entries_;
};

}  // namespace

void Lattice::validate(const RowBatch& rows) const {
  const auto axis_count = static_cast<Index>(columns.size());
  require(axis_count <= kMaxAxisCount, "a lattice has ", axis_count, " axes; the maximum is ",
          kMaxAxisCount);
  require_size("lattice.scales", scales, axis_count);
  require_size("lattice.shifts", shifts, axis_count);
  require(is_finite(scales) && is_finite(shifts),
          "lattice.scales and lattice.shifts must be finite");
  for (const Index column : columns) rows.require_column(column);
  for (const Index column : categorical_columns) rows.require_column(column);
}

// Returns, per lattice, the sorted keys of up to `max_vertices` vertices that have two or more
// rows. Those with the most rows are preferred.
std::vector<std::vector<VertexKey>> find_lattice_vertices(const std::vector<Lattice>& lattices,
                                                          const RowBatch& rows, Index max_vertices,
                                                          Executor& executor) {
  // A row with a smaller barycentric weight barely constrains a vertex, and is not counted.
  constexpr double kMinWeight = 0.02;
  std::vector<std::vector<VertexKey>> keys(lattices.size());
  const auto lattice_count = static_cast<Index>(lattices.size());
  const double cost = 1e3 * static_cast<double>(lattice_count * rows.row_count);
  executor.parallel_for(lattice_count, cost, [&](Index g) {
    const Lattice& lattice = lattices[g];
    lattice.validate(rows);
    // At most half of all corners can be distinct vertices with two rows. The second bound limits
    // the memory.
    KeyCounter counter(static_cast<double>(
        std::min(rows.row_count * lattice.corner_count() / 2, 4 * max_vertices)));
    const auto count_batch = [&](auto& simplices, Index, Index row_count) {
      for (Index corner = 0; corner < lattice.corner_count(); ++corner) {
        for (Index i = 0; i < row_count; ++i) {
          counter.add_key(simplices.keys[corner][i],
                          static_cast<std::uint32_t>(simplices.weights[corner][i] > kMinWeight));
        }
      }
    };
    for_each_batch<kBatchSize>(lattice, rows, 0, rows.row_count, executor, count_batch);
    // The pairs (~count, key) sort by descending count, then by ascending key.
    std::vector<std::pair<std::uint32_t, VertexKey>> vertices;
    for (const auto& entry : counter.entries()) {
      if (entry.count >= 2) vertices.emplace_back(~entry.count, entry.key);
    }
    const auto kept_end = vertices.begin() + std::min<Index>(max_vertices, vertices.size());
    std::nth_element(vertices.begin(), kept_end, vertices.end());
    for (auto vertex = vertices.begin(); vertex != kept_end; ++vertex) {
      keys[g].push_back(vertex->second);
    }
    std::sort(keys[g].begin(), keys[g].end());
  });
  return keys;
}

LatticeEnsemble::CuckooTable::CuckooTable(const std::vector<VertexKey>& keys) {
  // With two hash functions, insertion almost always succeeds at a load factor below 0.5.
  constexpr double kMaxLoadFactor = 0.45;
  while (kMaxLoadFactor * std::ldexp(1.0, 32 - hash_shift_) < static_cast<double>(keys.size())) {
    --hash_shift_;
  }
  // After a failure the table is doubled, up to 16 times its size or 2^20 slots, whichever is more.
  const int min_hash_shift = std::max(std::min(hash_shift_ - 4, 12), 1);
  for (; !try_insert_keys(keys); --hash_shift_) {
    require(hash_shift_ > min_hash_shift, "the ", keys.size(),
            " keys of a lattice have too many hash collisions");
  }
}

// Each key has two possible slots. The xorshift decorrelates hash function 1 from function 0.
VertexKey LatticeEnsemble::CuckooTable::compute_slot(VertexKey key, int hash_index) const {
  return (hash_index == 0 ? key : key ^ (key >> 15)) * kHashMultipliers[hash_index] >> hash_shift_;
}

// An entry is key << 32 | one-based index, or 0 if empty. An inserted entry evicts the one in its
// slot, which moves to its other slot. Returns false after kMaxEvictions, which suggests a cycle.
bool LatticeEnsemble::CuckooTable::try_insert_keys(const std::vector<VertexKey>& keys) {
  constexpr int kMaxEvictions = 500;
  entries_.assign(std::size_t{1} << (32 - hash_shift_), 0);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    std::uint64_t entry = std::uint64_t{keys[index]} << 32 | (index + 1);
    VertexKey slot = compute_slot(keys[index], 0);
    for (int eviction_count = 0; (entry = std::exchange(entries_[slot], entry)) != 0;
         ++eviction_count) {
      if (eviction_count == kMaxEvictions) return false;
      const auto evicted_key = static_cast<VertexKey>(entry >> 32);
      slot = compute_slot(evicted_key, compute_slot(evicted_key, 0) == slot ? 1 : 0);
    }
  }
  return true;
}

// Replaces each key by its one-based index, or by 0 if it is absent, without branches.
void LatticeEnsemble::CuckooTable::look_up_keys(VertexKey* keys, Index key_count) const {
  const std::uint64_t* const entries = entries_.data();
  for (Index i = 0; i < key_count; ++i) {
    const std::uint64_t first_entry = entries[compute_slot(keys[i], 0)];
    const std::uint64_t second_entry = entries[compute_slot(keys[i], 1)];
    const auto get_index_if_match = [key = keys[i]](std::uint64_t entry) {
      return static_cast<VertexKey>(entry) &
             (VertexKey{0} - static_cast<VertexKey>(entry >> 32 == key));
    };
    keys[i] = get_index_if_match(first_entry) | get_index_if_match(second_entry);
  }
}

LatticeEnsemble::LatticeEnsemble(std::vector<Lattice> lattices,
                                 const std::vector<std::vector<VertexKey>>& keys)
    : lattices_(std::move(lattices)) {
  require_size("keys", keys, static_cast<Index>(lattices_.size()));
  for (std::size_t g = 0; g < keys.size(); ++g) {
    require(
        std::adjacent_find(keys[g].begin(), keys[g].end(), std::greater_equal<>()) == keys[g].end(),
        "the keys of lattice ", g, " must be strictly increasing");
    tables_.emplace_back(keys[g]);
    offsets_.push_back(offsets_.back() + static_cast<Index>(keys[g].size()));
    cost_per_row_ += 30.0 * static_cast<double>(lattices_[g].corner_count());
  }
}

// Writes the sum of all lattices' functions to `values` and, unless `jacobian` is null, its
// derivatives with the shape (columns, rows).
void LatticeEnsemble::predict(const RowBatch& rows, const double* coefficients, double* values,
                              double* jacobian, Executor& executor) const {
  for (const Lattice& lattice : lattices_) lattice.validate(rows);
  std::fill_n(values, rows.row_count, 0.0);
  if (jacobian != nullptr) std::fill_n(jacobian, rows.row_count * rows.column_count, 0.0);
  const auto add_lattice = [&](std::size_t g, auto& simplices, Index first_row, Index row_count) {
    const Lattice& lattice = lattices_[g];
    const double* const lattice_coefficients = coefficients + offsets_[g];
    // Returns the coefficient for a result of look_up_keys, or 0 for an absent vertex. It is
    // branchless, because the presence of a vertex is unpredictable.
    const auto get_coefficient = [lattice_coefficients](VertexKey index) {
      const VertexKey is_present = (index | (VertexKey{0} - index)) >> 31;
      return lattice_coefficients[index - is_present] *
             static_cast<double>(static_cast<std::int32_t>(is_present));
    };
    for (Index corner = 0; corner < lattice.corner_count(); ++corner) {
      auto& vertices = simplices.keys[corner];
      auto predecessors = vertices;
      tables_[g].look_up_keys(vertices.data(), row_count);
      for (Index i = 0; i < row_count; ++i) {
        values[first_row + i] += simplices.weights[corner][i] * get_coefficient(vertices[i]);
      }
      if (jacobian == nullptr || corner + 1 == lattice.corner_count()) continue;
      // The derivative along axis j is the difference between corner j and the vertex before it.
      for (VertexKey& key : predecessors) key -= compute_key_increment(corner);
      tables_[g].look_up_keys(predecessors.data(), row_count);
      double* const derivatives = jacobian + lattice.columns[corner] * rows.row_count + first_row;
      for (Index i = 0; i < row_count; ++i) {
        derivatives[i] += lattice.scales[corner] *
                          (get_coefficient(vertices[i]) - get_coefficient(predecessors[i]));
      }
    }
  };
  // The ranges are long, so that the hash table of a lattice stays in the cache for many rows.
  constexpr Index kMaxRangeSize = 1 << 14;
  // Beyond a small input, the number of ranges is even, so that two threads get equal work.
  const Index range_count =
      rows.row_count < 2048 ? 1
                            : 2 * ((rows.row_count + 2 * kMaxRangeSize - 1) / (2 * kMaxRangeSize));
  const double cost = cost_per_row_ * static_cast<double>(rows.row_count);
  executor.parallel_for(range_count, cost, [&](Index range) {
    const Index begin = rows.row_count * range / range_count;
    const Index end = rows.row_count * (range + 1) / range_count;
    for (std::size_t g = 0; g < lattices_.size(); ++g) {
      if (offsets_[g] == offsets_[g + 1]) continue;
      const auto add_batch = [&](auto& simplices, Index first_row, Index row_count) {
        add_lattice(g, simplices, first_row, row_count);
      };
      // A single row avoids the cost of a whole SIMD batch.
      if (rows.row_count == 1) {
        for_each_batch<1>(lattices_[g], rows, begin, end, executor, add_batch);
      } else {
        for_each_batch<kBatchSize>(lattices_[g], rows, begin, end, executor, add_batch);
      }
    }
  });
}

// Returns, per stored vertex, the sum over the rows of row weight * target * barycentric weight.
Vector LatticeEnsemble::compute_weighted_sums(const RowBatch& rows, Executor& executor) const {
  rows.require_targets();
  Vector weighted_targets(rows.row_count), sums(size());
  for (Index i = 0; i < rows.row_count; ++i) {
    weighted_targets[i] = rows.get_weight(i) * rows.targets[i];
  }
  const auto lattice_count = static_cast<Index>(lattices_.size());
  const double cost = cost_per_row_ * static_cast<double>(rows.row_count);
  executor.parallel_for(lattice_count, cost, [&](Index g) {
    lattices_[g].validate(rows);
    // The first kBatchSize entries are dummies for absent vertices. There is one per row of a
    // batch, so that those additions are independent of each other.
    Vector lattice_sums(kBatchSize + offsets_[g + 1] - offsets_[g]);
    const auto add_batch = [&](auto& simplices, Index first_row, Index row_count) {
      for (Index corner = 0; corner < lattices_[g].corner_count(); ++corner) {
        VertexKey* const indices = simplices.keys[corner].data();
        tables_[g].look_up_keys(indices, row_count);
        for (VertexKey i = 0; i < kBatchSize; ++i) {
          indices[i] = indices[i] == 0 ? i : indices[i] + VertexKey{kBatchSize - 1};
        }
        for (Index i = 0; i < row_count; ++i) {
          lattice_sums[indices[i]] +=
              simplices.weights[corner][i] * weighted_targets[first_row + i];
        }
      }
    };
    for_each_batch<kBatchSize>(lattices_[g], rows, 0, rows.row_count, executor, add_batch);
    std::copy(lattice_sums.begin() + kBatchSize, lattice_sums.end(), sums.begin() + offsets_[g]);
  });
  return sums;
}

}  // namespace sgct
