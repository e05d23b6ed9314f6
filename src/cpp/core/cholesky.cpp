// Factorizes, solves and inverts a symmetric band matrix A = L L'. Only the lower triangle is
// stored, with entry (i, j) at i * stride_ + j. The *bandwidth* is the largest i - j of a nonzero
// entry. factorize() overwrites A with L, and invert() overwrites L with the band of A^-1.
#include "core/cholesky.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <algorithm>
#include <array>
#include <cmath>

#include "core/dot_products.h"
#include "core/panel.h"

namespace sgct {
namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using BlockView = Eigen::Map<Matrix, 0, Eigen::OuterStride<>>;
using VectorView = Eigen::Map<Eigen::VectorXd>;

constexpr Index kMaxBlockSize = 192;
// The number of right-hand sides that substitute_forward solves together.
constexpr Index kRhsCount = kPanelWidth<double>;

// Returns the size of the diagonal blocks of the factorization.
// A block adds its size to the stored band, so a narrow band uses small blocks. The thresholds are
// empirical.
Index choose_block_size(Index bandwidth) {
  return bandwidth < 128 ? 32 : bandwidth < 1000 ? 96 : kMaxBlockSize;
}

// Replaces each row b of `rhs` by the solution x of lower * x = b. `rhs` has at most kRhsCount
// rows, each of which occupies one SIMD lane.
void substitute_forward(const BlockView& lower, BlockView rhs) {
  using Lanes = Eigen::Array<double, kRhsCount, 1>;
  const Index size = lower.rows();
  Eigen::Array<double, kRhsCount, Eigen::Dynamic> x(kRhsCount, size);
  x.topRows(rhs.rows()) = rhs;
  x.bottomRows(kRhsCount - rhs.rows()).setZero();
  for (Index begin = 0; begin < size; begin += kGroupSize) {
    std::array<const double*, kGroupSize> group{};
    for (Index v = 0; v < kGroupSize; ++v) {
      group[v] = &lower.coeffRef(std::min(begin + v, size - 1), 0);
    }
    // `partial_sums` is the contribution of the unknowns [0, begin).
    const auto solve_unknown = [&](Index v, const double* partial_sums) {
      const Index j = begin + v;
      if (j >= size) return;
      Lanes remainder = x.col(j) - Lanes::Map(partial_sums);
      for (Index k = begin; k < j; ++k) remainder -= lower(j, k) * x.col(k);
      x.col(j) = remainder * (1 / lower(j, j));
    };
    multiply_panel<kGroupSize>(
        x.data(), group.data(), begin, [](Index k) { return k; }, solve_unknown);
  }
  rhs = x.topRows(rhs.rows());
}

}  // namespace

BandMatrix::BandMatrix(Index size, Index bandwidth)
    : size_(size),
      bandwidth_(std::min(bandwidth, size)),
      block_size_(choose_block_size(bandwidth_)),
      stride_(std::min(size, bandwidth_ + block_size_)),
      entries_(size * (stride_ + 1)) {}

double BandMatrix::estimate_storage(double size, double bandwidth) {
  return size * (std::min(size, bandwidth + kMaxBlockSize) + 1);
}

auto BandMatrix::get_block(Index row, Index column, Index row_count, Index column_count) {
  return BlockView(entries_.data() + (row_count > 0 ? row * stride_ + column : 0), row_count,
                   column_count, Eigen::OuterStride<>(stride_));
}

Index BandMatrix::count_rows_below(Index begin, Index size) const {
  return std::min(bandwidth_, size_ - begin - size);
}

// Right-looking: factorizes a diagonal block, solves for the rows below it, and subtracts their
// outer product from the trailing submatrix.
bool BandMatrix::factorize(double tolerance, Executor& executor) {
  Eigen::ArrayXd min_squared_pivots(size_);
  for (Index i = 0; i < size_; ++i) min_squared_pivots[i] = tolerance * (*this)(i, i);
  for (Index begin = 0; begin < size_; begin += block_size_) {
    const Index size = std::min(block_size_, size_ - begin);
    const Index end = begin + size;
    BlockView diagonal_block = get_block(begin, begin, size, size);
    if (Eigen::LLT<Eigen::Ref<Matrix>>(diagonal_block).info() != Eigen::Success ||
        !(diagonal_block.diagonal().array().square() > min_squared_pivots.segment(begin, size))
             .all()) {
      return false;
    }
    const Index row_count = count_rows_below(begin, size);
    if (row_count == 0) continue;
    const double cost = 0.25 * static_cast<double>(row_count * size * size);
    executor.parallel_for((row_count + kRhsCount - 1) / kRhsCount, cost, [&](Index task) {
      const Index row = task * kRhsCount;
      substitute_forward(diagonal_block,
                         get_block(end + row, begin, std::min(kRhsCount, row_count - row), size));
    });
    const MatrixView solved_rows{&(*this)(end, begin), row_count, stride_};
    add_dot_products(solved_rows, solved_rows, size, -1, &(*this)(end, end), stride_, executor);
  }
  return true;
}

// Returns false if A is numerically singular: if a relative squared pivot is at most
// kPivotTolerance, or if A^-1, scaled to a unit diagonal of A, amplifies a vector too much.
bool BandMatrix::factorize_if_nonsingular(Executor& executor) {
  constexpr double kPivotTolerance = 1e-9, kMaxAmplification = 1e12;
  Eigen::ArrayXd norms(size_);
  for (Index i = 0; i < size_; ++i) norms[i] = std::sqrt((*this)(i, i));
  if (!factorize(kPivotTolerance, executor)) return false;
  // Rounding can raise a zero pivot above the tolerance. A null vector then still makes the
  // solution for a pseudorandom right-hand side very large.
  Eigen::ArrayXd probe =
      norms * Eigen::ArrayXd::LinSpaced(size_, 1, static_cast<double>(size_)).square().sin();
  solve(probe.data());
  return (norms * probe).abs().maxCoeff() < kMaxAmplification;
}

// Solves A x = rhs in place, by forward substitution with L and back substitution with L'.
void BandMatrix::solve(double* rhs) {
  // Returns the in-band entries of row i before the diagonal, and the matching segment of `rhs`.
  const auto get_row_segments = [&](Index i) {
    const Index begin = std::max<Index>(0, i - bandwidth_);
    return std::pair(VectorView(&(*this)(i, begin), i - begin), VectorView(rhs + begin, i - begin));
  };
  for (Index i = 0; i < size_; ++i) {
    const auto [factor_row, unknowns] = get_row_segments(i);
    rhs[i] = (rhs[i] - factor_row.dot(unknowns)) / (*this)(i, i);
  }
  for (Index i = size_ - 1; i >= 0; --i) {
    auto [factor_row, unknowns] = get_row_segments(i);
    rhs[i] /= (*this)(i, i);
    unknowns -= rhs[i] * factor_row;
  }
}

// Replaces each of the consecutive `vectors` z by the solution x of L'x = z. A must be dense.
void BandMatrix::solve_transposed(double* vectors, Index vector_count) {
  get_block(0, 0, size_, size_)
      .transpose()
      .triangularView<Eigen::Upper>()
      .solveInPlace(Eigen::MatrixXd::Map(vectors, size_, vector_count));
}

// Returns the diagonal of A^-1.
// Entry j is the squared norm of column j of L^-1, which is zero above row j. Each task computes
// one block of columns.
Vector BandMatrix::compute_inverse_diagonal(Executor& executor) {
  Vector diagonal(size_);
  const double cost = static_cast<double>(size_ * size_) * static_cast<double>(size_) / 12;
  const Index block_count = (size_ + block_size_ - 1) / block_size_;
  executor.parallel_for(block_count, cost, [&](Index block_index) {
    const Index first_column = block_index * block_size_;
    const Index column_count = std::min(block_size_, size_ - first_column);
    Eigen::MatrixXd columns = Eigen::MatrixXd::Identity(size_ - first_column, column_count);
    for (Index begin = first_column; begin < size_; begin += block_size_) {
      const Index size = std::min(block_size_, size_ - begin);
      const Index row_count = count_rows_below(begin, size);
      auto solved_rows = columns.middleRows(begin - first_column, size);
      get_block(begin, begin, size, size).triangularView<Eigen::Lower>().solveInPlace(solved_rows);
      columns.middleRows(begin + size - first_column, row_count).noalias() -=
          get_block(begin + size, begin, row_count, size) * solved_rows;
    }
    VectorView(&diagonal[first_column], column_count) = columns.colwise().squaredNorm();
  });
  return diagonal;
}

// Takahashi's recurrence, from the last block to the first. With Z = A^-1 and W = L21 L11^-1,
// Z21 = -Z22 W and Z11 = L11^-T L11^-1 - W' Z21.
void BandMatrix::invert(Executor& executor) {
  for (Index begin = (size_ - 1) / block_size_ * block_size_; begin >= 0; begin -= block_size_) {
    executor.check_cancellation();
    const Index size = std::min(block_size_, size_ - begin);
    const Index end = begin + size;
    const Index row_count = count_rows_below(begin, size);
    BlockView diagonal_block = get_block(begin, begin, size, size);
    Eigen::MatrixXd inverse_factor = Eigen::MatrixXd::Identity(size, size);
    diagonal_block.triangularView<Eigen::Lower>().solveInPlace(inverse_factor);
    Eigen::MatrixXd inverse_block = inverse_factor.transpose() * inverse_factor;
    if (row_count > 0) {
      BlockView subdiagonal_block = get_block(end, begin, row_count, size);
      const Eigen::MatrixXd w = subdiagonal_block * inverse_factor;
      subdiagonal_block.noalias() =
          get_block(end, end, row_count, row_count).selfadjointView<Eigen::Lower>() * -w;
      inverse_block.noalias() -= w.transpose() * subdiagonal_block;
    }
    diagonal_block.triangularView<Eigen::Lower>() = inverse_block;
  }
}

// Replaces `rhs` by the minimum-norm solution of A x = rhs, for an unfactorized and possibly
// singular A. Conjugate gradients from x = 0 stay in the range of A, and so converge to it.
void BandMatrix::solve_min_norm(double* rhs, Executor& executor) {
  constexpr Index kMaxSteps = 100000, kMaxStalledSteps = 2000;
  using SparseMatrix = Eigen::SparseMatrix<double, Eigen::RowMajor, Index>;
  SparseMatrix lower(size_, size_);
  for (Index i = 0; i < size_; ++i) {
    lower.startVec(i);
    for (Index j = std::max<Index>(0, i - bandwidth_); j <= i; ++j) {
      if ((*this)(i, j) != 0) lower.insertBack(i, j) = (*this)(i, j);
    }
  }
  lower.finalize();

  // Rounding leaves a component of `rhs` outside the range of A, and the iteration diverges once
  // the residual has fallen to that size. The result is therefore the iterate of smallest residual.
  VectorView best_x(rhs, size_);
  Eigen::VectorXd x = Eigen::VectorXd::Zero(size_), residual = best_x, direction = best_x, product;
  double squared_norm = residual.squaredNorm();
  double best_squared_norm = squared_norm;
  // A relative residual of 1e-15, which is near the machine precision.
  const double tolerance = 1e-30 * squared_norm;
  // A direction with a smaller Rayleigh quotient is treated as a null vector.
  const double min_curvature = 1e-14 * lower.diagonal().maxCoeff();
  best_x.setZero();
  for (Index step = 0, stalled_steps = 0;
       best_squared_norm > tolerance && stalled_steps < kMaxStalledSteps && step < kMaxSteps;
       ++step) {
    executor.check_cancellation();
    product.noalias() = lower.selfadjointView<Eigen::Lower>() * direction;
    const double curvature = direction.dot(product);
    if (!(curvature > min_curvature * direction.squaredNorm())) break;
    x += squared_norm / curvature * direction;
    residual -= squared_norm / curvature * product;
    const double next_squared_norm = residual.squaredNorm();
    direction = residual + next_squared_norm / squared_norm * direction;
    squared_norm = next_squared_norm;
    stalled_steps = squared_norm < best_squared_norm ? 0 : stalled_steps + 1;
    if (stalled_steps == 0) {
      best_squared_norm = squared_norm;
      best_x = x;
    }
  }
}

}  // namespace sgct
