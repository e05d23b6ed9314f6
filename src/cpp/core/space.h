// A function space that is a sum of tensor-product terms.
#pragma once

#include <algorithm>

#include "core/axis.h"
#include "core/feature_transform.h"

namespace sgct {

// The axes of one tensor product; empty for the constant. Its functions are in row-major order.
using Term = std::vector<Axis>;

// The concatenation of the functions of several terms. The index of a function in this
// concatenation is its *position*. Immutable.
class Space {
 public:
  static constexpr Index kMaxSize = Index{1} << 27;
  static constexpr Index kMaxAxesPerTerm = 1000;
  static constexpr Index kMaxCornerCount = Index{1} << 12;

  // A node of the prefix tree of the terms' axes. Nodes are stored in preorder.
  struct Node {
    Index axis_index;    // into axes()
    Index depth;         // 0 for a root
    Index term_index;    // of the term whose last axis this is, or -1
    Index subtree_end;   // the index of the first node after this node's subtree
    Index size;          // the number of functions in the product of the axes from the root to here
    Index corner_count;  // how many of those functions can be nonzero at one row
  };

  // Throws std::invalid_argument if a transform or an axis is invalid, or if one of the limits
  // above is exceeded.
  Space(std::vector<FeatureTransform> transforms, const std::vector<Term>& terms);
  // The same for terms that are lists of indices into `axes`, which may contain duplicates.
  Space(std::vector<FeatureTransform> transforms, const std::vector<Axis>& axes,
        std::vector<std::vector<Index>> terms);

  const std::vector<FeatureTransform>& transforms() const { return transforms_; }
  // The distinct axes of all terms.
  const std::vector<Axis>& axes() const { return axes_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  // The indices of the nodes of depth 0.
  const std::vector<Index>& roots() const { return roots_; }
  // The largest number of axes in one term.
  Index depth() const { return depth_; }
  Index term_count() const { return static_cast<Index>(terms_.size()); }
  // The number of functions in all terms.
  Index size() const { return term_offsets_.back(); }
  // The estimated multiply-adds to visit each function that is nonzero at one row.
  double cost_per_row() const { return cost_per_row_; }

  // Returns indices into axes(). The list is never empty: the constant has one constant axis.
  const std::vector<Index>& get_term_axes(Index term) const { return terms_[term]; }
  // Returns the position of the term's first function.
  Index get_term_offset(Index term) const { return term_offsets_[term]; }
  // Returns the number of the term's functions.
  Index get_term_size(Index term) const { return term_offsets_[term + 1] - term_offsets_[term]; }

  // Throws std::invalid_argument unless 0 <= position < size().
  void require_position(Index position) const {
    require(position >= 0 && position < size(), "a position is out of range: position=", position,
            ", but the terms have ", size(), " functions");
  }

 private:
  // Validates all inputs, fills axes_ and term_offsets_, and converts the entries of terms_ from
  // indices into `axes` to indices into axes_.
  void index_terms(const std::vector<const Axis*>& axes);
  // Fills nodes_, roots_, depth_ and cost_per_row_.
  void build_prefix_tree();

  std::vector<FeatureTransform> transforms_;
  std::vector<Axis> axes_;
  std::vector<std::vector<Index>> terms_;
  std::vector<Index> term_offsets_{0};
  std::vector<Node> nodes_;
  std::vector<Index> roots_;
  Index depth_ = 0;
  double cost_per_row_ = 0;
};

}  // namespace sgct
