// The dot products between all rows of two matrices, that is, the matrix product A B'.
#pragma once

#include "core/parallel.h"

namespace sgct {

// A non-owning view of a row-major matrix whose row i starts at data + i * stride.
struct MatrixView {
  const double* data;
  Index row_count, stride;

  const double* operator[](Index row) const { return data + row * stride; }
  bool operator==(const MatrixView& other) const {
    return data == other.data && row_count == other.row_count && stride == other.stride;
  }
};

// Adds `factor` times the dot product of the first `length` entries of a[i] and b[j] to
// output[i * output_stride + j]. If a == b, only the lower triangle (j <= i) is updated.
void add_dot_products(MatrixView a, MatrixView b, Index length, double factor, double* output,
                      Index output_stride, Executor& executor);
// The same with factor = 1 and output_stride = b.row_count.
void add_dot_products(MatrixView a, MatrixView b, Index length, double* output, Executor& executor);

// Copies the lower triangle of a row-major matrix of shape (size, size) to its upper triangle.
void copy_lower_to_upper(double* matrix, Index size);

}  // namespace sgct
