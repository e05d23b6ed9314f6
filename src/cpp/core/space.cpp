// Builds a function space from its terms. An *axis* is a 1-D basis on one transformed feature, and
// a *term* is a tensor product of axes. Terms with the same leading axes share nodes of a *prefix
// tree*, so that common factors are evaluated once. A node's *corners* are those functions in the
// product from the root to the node that can be nonzero at one row.
#include "core/space.h"

#include <map>
#include <numeric>
#include <utility>

namespace sgct {

Space::Space(std::vector<FeatureTransform> transforms, const std::vector<Term>& terms)
    : transforms_(std::move(transforms)) {
  std::vector<const Axis*> axis_pointers;
  terms_.reserve(terms.size());
  for (const Term& term : terms) {
    std::vector<Index>& axis_indices = terms_.emplace_back(term.size());
    std::iota(axis_indices.begin(), axis_indices.end(), axis_pointers.size());
    for (const Axis& axis : term) axis_pointers.push_back(&axis);
  }
  index_terms(axis_pointers);
}

Space::Space(std::vector<FeatureTransform> transforms, const std::vector<Axis>& axes,
             std::vector<std::vector<Index>> terms)
    : transforms_(std::move(transforms)), terms_(std::move(terms)) {
  std::vector<const Axis*> axis_pointers;
  axis_pointers.reserve(axes.size());
  for (const Axis& axis : axes) axis_pointers.push_back(&axis);
  index_terms(axis_pointers);
}

// Validates the inputs, stores the distinct axes in axes_, converts terms_ from indices into `axes`
// to indices into axes_, and computes the index of each term's first function.
void Space::index_terms(const std::vector<const Axis*>& axes) {
  for (const FeatureTransform& transform : transforms_) transform.validate();
  std::map<Axis, Index> index_by_axis;
  // Returns the index of `axis` in axes_, and appends it there if it is new.
  const auto intern_axis = [&](const Axis& axis) {
    const auto [entry, is_new] = index_by_axis.try_emplace(axis, axes_.size());
    if (is_new) {
      axis.validate();
      const auto transform_count = static_cast<Index>(transforms_.size());
      require(axis.transform_index >= 0 && axis.transform_index < transform_count,
              "an axis refers to a transform that does not exist: transform_index=",
              axis.transform_index, ", transform_count=", transform_count);
      axes_.push_back(axis);
    }
    return entry->second;
  };
  std::vector<Index> interned_indices(axes.size(), -1);
  for (std::vector<Index>& term : terms_) {
    require(static_cast<Index>(term.size()) <= kMaxAxesPerTerm, "a term has ", term.size(),
            " axes; the maximum is ", kMaxAxesPerTerm);
    for (Index& axis_index : term) {
      if (interned_indices.at(axis_index) < 0) {
        interned_indices[axis_index] = intern_axis(*axes[axis_index]);
      }
      axis_index = interned_indices[axis_index];
    }
    if (term.empty()) term.push_back(intern_axis(Axis{}));
    Index term_size = 1;
    for (const Index axis_index : term) {
      term_size *= axes_[axis_index].size();
      require(size() + term_size <= kMaxSize, "the terms have at least ", size() + term_size,
              " functions; the maximum is ", kMaxSize);
    }
    term_offsets_.push_back(size() + term_size);
  }
  build_prefix_tree();
}

// Appends the nodes in preorder, which is the lexicographic order of the terms. Also estimates
// cost_per_row_, with empirical costs per corner and per axis.
void Space::build_prefix_tree() {
  std::vector<Index> sorted_terms(terms_.size());
  std::iota(sorted_terms.begin(), sorted_terms.end(), 0);
  std::stable_sort(sorted_terms.begin(), sorted_terms.end(),
                   [&](Index a, Index b) { return terms_[a] < terms_[b]; });
  std::vector<Index> path;  // the nodes from a root to the most recent term
  for (const Index term : sorted_terms) {
    const std::vector<Index>& axis_indices = terms_[term];
    // The last node of a term is always new, so that equal terms become siblings.
    std::size_t prefix_length = 0;
    while (prefix_length < path.size() && prefix_length + 1 < axis_indices.size() &&
           nodes_[path[prefix_length]].axis_index == axis_indices[prefix_length]) {
      ++prefix_length;
    }
    path.resize(prefix_length);
    for (std::size_t depth = prefix_length; depth < axis_indices.size(); ++depth) {
      const Axis& axis = axes_[axis_indices[depth]];
      Node node{axis_indices[depth], static_cast<Index>(depth), -1, 0,
                axis.size(),         axis.active_count()};
      if (depth == 0) {
        roots_.push_back(static_cast<Index>(nodes_.size()));
      } else {
        node.size *= nodes_[path.back()].size;
        node.corner_count *= nodes_[path.back()].corner_count;
      }
      require(node.corner_count <= kMaxCornerCount, "term ", term,
              " has more than 12 nodal axes with two or more knots");
      cost_per_row_ += (node.size == 1 ? 2.0 : 6.0) * static_cast<double>(node.corner_count);
      path.push_back(static_cast<Index>(nodes_.size()));
      nodes_.push_back(node);
    }
    nodes_.back().term_index = term;
    for (const Index node_index : path) {
      nodes_[node_index].subtree_end = static_cast<Index>(nodes_.size());
    }
    depth_ = std::max(depth_, static_cast<Index>(axis_indices.size()));
  }
  cost_per_row_ += 10.0 * static_cast<double>(axes_.size());
}

}  // namespace sgct
