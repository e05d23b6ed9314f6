// Shifted regular lattices over many columns, of which only the vertices near rows are stored.
//
// A function on a lattice is linear on the simplices of the Freudenthal triangulation, so a row
// depends on k + 1 vertices of a lattice with k axes, instead of 2^k. A vertex is identified by its
// *key*, a 32-bit hash of its integer coordinates that docs/file-format.md defines.
#pragma once

#include "core/row_batch.h"

namespace sgct {

// On axis j, the row x has the coordinate x[columns[j]] * scales[j] + shifts[j], and the vertices
// are at the integers. Each combination of codes in `categorical_columns` has separate vertices.
struct Lattice {
  static constexpr Index kMaxAxisCount = 31;

  std::vector<Index> columns;
  Vector scales, shifts;
  std::vector<Index> categorical_columns;

  // The number of vertices of one simplex.
  Index corner_count() const { return static_cast<Index>(columns.size()) + 1; }

  // Throws std::invalid_argument unless there are at most kMaxAxisCount axes, each has a finite
  // scale and shift, and `rows` has all the columns.
  void validate(const RowBatch& rows) const;
};

using VertexKey = std::uint32_t;

// Returns, per lattice, the sorted keys of almost all vertices whose functions are nonzero at two
// or more rows. If a lattice has more than `max_vertices` of them, those with the most rows are
// kept. Throws as Lattice::validate does.
std::vector<std::vector<VertexKey>> find_lattice_vertices(const std::vector<Lattice>& lattices,
                                                          const RowBatch& rows, Index max_vertices,
                                                          Executor& executor);

// The basis functions of the stored vertices of several lattices, concatenated in lattice order. B
// denotes their values at the rows. The methods require finite values in `rows`, and throw as
// Lattice::validate does. Immutable, so any number of threads may use it concurrently.
class LatticeEnsemble {
 public:
  // keys[g] lists the vertices of lattices[g]. Throws std::invalid_argument if the two sizes
  // differ, or if the keys of a lattice are not strictly increasing or do not fit in a hash table.
  LatticeEnsemble(std::vector<Lattice> lattices, const std::vector<std::vector<VertexKey>>& keys);

  // The number of vertices in all lattices.
  Index size() const { return offsets_.back(); }

  // Writes `values` = B * coefficients, of shape (rows.row_count). Unless `jacobian` is null, also
  // writes the derivatives with respect to the columns, row-major with the shape
  // (rows.column_count, rows.row_count).
  void predict(const RowBatch& rows, const double* coefficients, double* values, double* jacobian,
               Executor& executor) const;

  // Returns B'Wy, of shape (size()), which is additive over chunks of rows. Throws
  // std::invalid_argument if `rows` has no targets.
  Vector compute_weighted_sums(const RowBatch& rows, Executor& executor) const;

 private:
  // A static cuckoo hash table. A key is in one of two slots, so a lookup is branchless.
  class CuckooTable {
   public:
    explicit CuckooTable(const std::vector<VertexKey>& keys);
    // Replaces each key by its one-based index in the constructor's list, or by 0 if it is absent.
    void look_up_keys(VertexKey* keys, Index key_count) const;

   private:
    // Rebuilds the table at its current size. Returns false if an insertion fails.
    bool try_insert_keys(const std::vector<VertexKey>& keys);
    // Returns the slot of `key` under hash function 0 or 1.
    VertexKey compute_slot(VertexKey key, int hash_index) const;

    // The key in the upper 32 bits and its one-based index in the lower ones, or 0 if empty.
    AlignedVector<std::uint64_t> entries_;
    int hash_shift_ = 31;  // the table has 2^(32 - hash_shift_) slots
  };

  std::vector<Lattice> lattices_;
  std::vector<CuckooTable> tables_;
  std::vector<Index> offsets_{0};  // the first vertex of each lattice, then the total
  double cost_per_row_ = 0;
};

}  // namespace sgct
