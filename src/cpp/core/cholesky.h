// Dense and banded symmetric systems, solved by one blocked Cholesky factorization built on Eigen.
#pragma once

#include "core/parallel.h"

namespace sgct {

// The lower triangle of a symmetric matrix A whose entries are zero more than `bandwidth` below the
// diagonal. Entry (i, j) is stored at i * stride + j. Consecutive rows overlap outside the band, so
// that every block inside the band is an ordinary strided matrix. The rows of a dense matrix do not
// overlap.
class BandMatrix {
 public:
  // Creates a zero matrix of shape (size, size). It is dense if bandwidth >= size.
  BandMatrix(Index size, Index bandwidth);

  // Returns an upper bound on the number of doubles that such a matrix allocates.
  static double estimate_storage(double size, double bandwidth);

  Index size() const { return size_; }
  // Requires column <= row <= column + bandwidth, which is not checked.
  double& operator()(Index row, Index column) { return entries_[row * stride_ + column]; }

  // Replaces A by its Cholesky factor L, with A = L L'. Returns false and leaves the entries
  // unspecified if a squared pivot is not greater than `tolerance` times its diagonal entry of A.
  bool factorize(double tolerance, Executor& executor);

  // The same for unregularized normal equations: returns false if A is numerically singular.
  bool factorize_if_nonsingular(Executor& executor);

  // Replaces `rhs`, of shape (size), by the solution x of A x = rhs. Requires factorize().
  void solve(double* rhs);

  // Replaces each row z of `vectors`, row-major with the shape (vector_count, size), by the
  // solution x of L'x = z. Requires factorize() and a dense matrix.
  void solve_transposed(double* vectors, Index vector_count);

  // Returns the diagonal of A^-1, at the cost of one dense factorization. Requires factorize().
  Vector compute_inverse_diagonal(Executor& executor);

  // Replaces L by the entries of A^-1 that lie inside the band. Requires factorize().
  void invert(Executor& executor);

  // Replaces `rhs` by the minimum-norm solution of A x = rhs, to which unpreconditioned conjugate
  // gradients converge from zero. A may be singular, and must not have been factorized.
  void solve_min_norm(double* rhs, Executor& executor);

 private:
  // Returns a strided Eigen view of a block inside the band.
  auto get_block(Index row, Index column, Index row_count, Index column_count);
  // Returns how many rows below the diagonal block [begin, begin + size) can be nonzero in its
  // columns.
  Index count_rows_below(Index begin, Index size) const;

  Index size_, bandwidth_, block_size_, stride_;
  Vector entries_;
};

}  // namespace sgct
