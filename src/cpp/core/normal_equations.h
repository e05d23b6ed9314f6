// The normal equations B'WB x = B'Wy and the packed storage of their matrix. B is the design matrix
// (rows by functions), W the diagonal matrix of row weights, and y the targets.
#pragma once

#include <algorithm>
#include <cstddef>

#include "core/vector.h"

namespace sgct {

// The lower triangle of the Gram matrix B'WB is packed row by row, so that the rows of new
// functions can be appended. Returns the offset of `row`, which is also the packed length of a
// matrix with that many rows.
constexpr Index get_packed_offset(Index row) { return row * (row + 1) / 2; }

struct NormalEquations {
  Vector gram;  // B'WB, packed
  Vector rhs;   // B'Wy

  double get_diagonal(Index row) const { return gram[get_packed_offset(row) + row]; }

  // Raises the diagonal entry of `row` to at least `min_value`.
  void clamp_diagonal(Index row, double min_value) {
    gram[get_packed_offset(row) + row] = std::max(get_diagonal(row), min_value);
  }

  // Returns B'WB x.
  Vector multiply_gram(const Vector& x) const {
    Vector product(x.size());
    for (Index i = 0; i < static_cast<Index>(x.size()); ++i) {
      const double* const row = &gram[get_packed_offset(i)];
      product[i] = row[i] * x[i];
      for (Index j = 0; j < i; ++j) product[i] += row[j] * x[j];
      for (Index j = 0; j < i; ++j) product[j] += row[j] * x[i];
    }
    return product;
  }

  // Truncates the system to `function_count` functions, or pads it with zeros.
  void resize(Index function_count) {
    gram.resize(get_packed_offset(function_count));
    rhs.resize(function_count);
  }

  // Appends the equations of additional functions.
  void append(const NormalEquations& other) {
    gram.insert(gram.end(), other.gram.begin(), other.gram.end());
    rhs.insert(rhs.end(), other.rhs.begin(), other.rhs.end());
  }

  // Adds the equations of the same functions on additional rows.
  void operator+=(const NormalEquations& other) {
    for (std::size_t k = 0; k < gram.size(); ++k) gram[k] += other.gram[k];
    for (std::size_t k = 0; k < rhs.size(); ++k) rhs[k] += other.rhs[k];
  }
};

// Expands the packed `gram` into the full symmetric `matrix`, of shape (size, size).
inline void unpack_gram(const double* gram, Index size, double* matrix) {
  for (Index i = 0; i < size; ++i) {
    for (Index j = 0; j <= i; ++j) {
      matrix[i * size + j] = matrix[j * size + i] = gram[get_packed_offset(i) + j];
    }
  }
}

}  // namespace sgct
