// The selected functions of an adaptive basis, their subspaces, and their parent-child relations.
#pragma once

#include <map>
#include <utility>

#include "core/space.h"

namespace sgct {

// One nonzero entry of a MultiIndex.
struct DimensionLevel {
  std::int32_t dimension, level;

  bool operator<(const DimensionLevel& other) const {
    return std::tie(dimension, level) < std::tie(other.dimension, other.level);
  }
};

// The sparse level vector that identifies a subspace: the dimensions that it uses, in increasing
// order, each with a level >= 1. It is empty for the constant.
using MultiIndex = std::vector<DimensionLevel>;

// Returns `levels` with the level of `dimension` increased by 1. An absent dimension gets level 1.
MultiIndex increment_level(MultiIndex levels, std::int32_t dimension);
// Returns `levels` with the level of levels[entry_index] decreased by 1. An entry whose level
// becomes 0 is removed.
MultiIndex decrement_level(MultiIndex levels, std::size_t entry_index);

// The 1-D functions of one dimension. A categorical dimension has one level, with one function per
// category.
struct DimensionSpec {
  Basis basis;
  int max_level;       // the highest level that the distinct values of the dimension can determine
  int category_count;  // 0 for a numeric dimension
};

// The functions in insertion order, grouped by subspace. Dimension d reads transform d.
class Hierarchy {
 public:
  struct Subspace {
    MultiIndex levels;
    std::map<Index, Index> members;  // from the local index to the index in `functions`
    double prior_offset = 0;         // added to the log prior variance of all its functions
  };
  struct Function {
    Index subspace_index;
    Index local_index;        // the row-major index within the subspace
    double prior_offset = 0;  // added to its log prior variance
    // The log of the fraction of its squared norm that is orthogonal to all other functions.
    double log_orthogonal_fraction = 0;
  };

  // Converts local indices between a subspace and its parent subspace along one dimension.
  struct ParentChildIndexer {
    Index inner_size;   // the product of the sizes of the axes after that dimension
    Index child_count;  // per parent function

    Index get_parent(Index child_index) const {
      return child_index / inner_size / child_count * inner_size + child_index % inner_size;
    }
    // Returns child k of the function at `parent_index`, for 0 <= k < child_count.
    Index get_child(Index parent_index, Index k) const {
      return (parent_index / inner_size * child_count + k) * inner_size + parent_index % inner_size;
    }
  };

  explicit Hierarchy(std::vector<DimensionSpec> dimensions) : dimensions(std::move(dimensions)) {}

  // The number of functions.
  Index size() const { return static_cast<Index>(functions.size()); }

  // Returns the index in `subspaces` of the subspace with these levels, or -1.
  Index find_subspace(const MultiIndex& levels) const;

  // Appends a function unless it is present. `subspace_offset` applies only if its subspace is new.
  void add_function(const MultiIndex& levels, Index local_index, double subspace_offset,
                    double function_offset);

  // Removes all but the first `function_count` functions, and the subspaces that become empty.
  void truncate(Index function_count);

  // Returns the number of functions that span the subspace with these levels, selected or not.
  Index compute_subspace_size(const MultiIndex& levels) const;
  // Returns the tensor-product term of the subspace with these levels.
  Term create_term(const MultiIndex& levels) const;
  // Returns the term of each entry of `subspaces`.
  std::vector<Term> create_terms() const;
  // Returns the position of each function in the Space of create_terms().
  std::vector<Index> compute_positions() const;
  // Returns the indexer between the subspaces `levels` and decrement_level(levels, entry_index).
  ParentChildIndexer create_indexer(const MultiIndex& levels, std::size_t entry_index) const;

  std::vector<DimensionSpec> dimensions;
  std::vector<Subspace> subspaces;
  std::vector<Function> functions;

 private:
  Axis create_axis(const DimensionLevel& entry) const {
    const DimensionSpec& spec = dimensions[entry.dimension];
    const int level = spec.category_count > 0 ? spec.category_count : entry.level;
    return {entry.dimension, spec.basis, level, {}};
  }

  std::map<MultiIndex, Index> subspace_indices_;
};

}  // namespace sgct
