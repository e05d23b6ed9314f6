// Stores the selected functions of an adaptive basis, grouped by subspace.
//
// - A *subspace* consists of all functions with the same `levels`, which are (dimension, level)
//   pairs: {(0, 2), (3, 1)} has level 2 in dimension 0, level 1 in dimension 3, and is constant in
//   all others. Its *term* is the tensor product of those 1-D bases.
// - A function's *local index* is its row-major index within its subspace. Its *position* is its
//   index in the concatenation of the terms of all subspaces.
#include "core/hierarchy.h"

#include <utility>

namespace sgct {

MultiIndex increment_level(MultiIndex levels, std::int32_t dimension) {
  const auto entry = std::lower_bound(levels.begin(), levels.end(), DimensionLevel{dimension, 0});
  if (entry != levels.end() && entry->dimension == dimension) {
    ++entry->level;
  } else {
    levels.insert(entry, {dimension, 1});
  }
  return levels;
}

MultiIndex decrement_level(MultiIndex levels, std::size_t entry_index) {
  if (--levels[entry_index].level == 0) {
    levels.erase(levels.begin() + static_cast<Index>(entry_index));
  }
  return levels;
}

Index Hierarchy::find_subspace(const MultiIndex& levels) const {
  const auto entry = subspace_indices_.find(levels);
  return entry != subspace_indices_.end() ? entry->second : -1;
}

void Hierarchy::add_function(const MultiIndex& levels, Index local_index, double subspace_offset,
                             double function_offset) {
  const auto [entry, is_new_subspace] = subspace_indices_.try_emplace(levels, subspaces.size());
  if (is_new_subspace) subspaces.push_back({levels, {}, subspace_offset});
  const Index subspace_index = entry->second;
  if (subspaces[subspace_index].members.try_emplace(local_index, functions.size()).second) {
    functions.push_back({subspace_index, local_index, function_offset});
  }
}

void Hierarchy::truncate(Index function_count) {
  for (; size() > function_count; functions.pop_back()) {
    Subspace& subspace = subspaces[functions.back().subspace_index];
    subspace.members.erase(functions.back().local_index);
    // Subspaces are ordered by their first function, so only the last one can become empty.
    if (subspace.members.empty()) {
      subspace_indices_.erase(subspace.levels);
      subspaces.pop_back();
    }
  }
}

Index Hierarchy::compute_subspace_size(const MultiIndex& levels) const {
  Index size = 1;
  for (const DimensionLevel& entry : levels) size *= create_axis(entry).size();
  return size;
}

Term Hierarchy::create_term(const MultiIndex& levels) const {
  Term term;
  term.reserve(levels.size());
  for (const DimensionLevel& entry : levels) term.push_back(create_axis(entry));
  return term;
}

std::vector<Term> Hierarchy::create_terms() const {
  std::vector<Term> terms;
  terms.reserve(subspaces.size());
  for (const Subspace& subspace : subspaces) terms.push_back(create_term(subspace.levels));
  return terms;
}

std::vector<Index> Hierarchy::compute_positions() const {
  std::vector<Index> positions(functions.size());
  Index term_offset = 0;
  for (const Subspace& subspace : subspaces) {
    for (const auto& [local_index, function_index] : subspace.members) {
      positions[function_index] = term_offset + local_index;
    }
    term_offset += compute_subspace_size(subspace.levels);
  }
  return positions;
}

// Returns the converter between the local indices of `levels` and those of its parent subspace,
// which is one level lower in the dimension of levels[entry_index].
Hierarchy::ParentChildIndexer Hierarchy::create_indexer(const MultiIndex& levels,
                                                        std::size_t entry_index) const {
  const Index axis_size = create_axis(levels[entry_index]).size();
  // All functions of level 1 have the same parent. Above it, a parent has at most two children.
  const Index child_count =
      levels[entry_index].level == 1 ? axis_size : std::min<Index>(axis_size, 2);
  Index inner_size = 1;
  for (std::size_t k = entry_index + 1; k < levels.size(); ++k) {
    inner_size *= create_axis(levels[k]).size();
  }
  return {inner_size, child_count};
}

}  // namespace sgct
