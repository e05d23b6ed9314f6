// Brute-force nearest neighbor search in single precision, on SIMD batches of rows.
#include "core/neighbors.h"

#include <Eigen/Core>
#include <algorithm>
#include <limits>
#include <utility>

namespace sgct {
namespace {

constexpr Index kBatchSize = 64;
constexpr Index kQueriesPerTask = 128;
using Batch = Eigen::Array<float, kBatchSize, 1>;
using Neighbor = std::pair<float, Index>;  // the squared distance and the row index

}  // namespace

// Returns, for each of the first `query_count` rows, the indices of the `neighbor_count` nearest
// other rows, by increasing distance. Column j contributes scales[j]^2 times its squared difference
// to the squared distance. For a categorical column, that difference is 0 or 1.
std::vector<Index> find_nearest_rows(const RowBatch& rows, const Vector& scales,
                                     const std::vector<bool>& is_categorical, Index query_count,
                                     Index neighbor_count, Executor& executor) {
  const Index column_count = rows.column_count;
  const Index batch_count = (rows.row_count + kBatchSize - 1) / kBatchSize;
  require_size("scales", scales, column_count);
  require_size("is_categorical", is_categorical, column_count);
  require(0 <= query_count && query_count <= rows.row_count, "query_count=", query_count,
          " is out of range; expected 0 to ", rows.row_count);
  require(0 < neighbor_count && neighbor_count < rows.row_count, "neighbor_count=", neighbor_count,
          " is out of range; expected 1 to ", rows.row_count - 1);

  // The scaled values of column j in batch b are scaled_values.col(b * column_count + j). Category
  // codes are integers, so clamping a scaled difference to the scale yields 0 or 1 times the scale.
  Eigen::Array<float, kBatchSize, Eigen::Dynamic> scaled_values(kBatchSize,
                                                                batch_count * column_count);
  Eigen::ArrayXf max_squares(column_count);
  for (Index column = 0; column < column_count; ++column) {
    max_squares[column] =
        static_cast<float>(is_categorical[column] ? scales[column] * scales[column] : 1e30);
    for (Index batch = 0; batch < batch_count; ++batch) {
      const Index first_row = batch * kBatchSize;
      Eigen::Array<double, kBatchSize, 1> values = Eigen::Array<double, kBatchSize, 1>::Zero();
      rows.read_column(column, first_row, std::min(kBatchSize, rows.row_count - first_row),
                       values.data());
      scaled_values.col(batch * column_count + column) = (values * scales[column]).cast<float>();
    }
  }

  std::vector<Index> nearest_rows(query_count * neighbor_count);
  const Index task_count = (query_count + kQueriesPerTask - 1) / kQueriesPerTask;
  const double cost = static_cast<double>(query_count * rows.row_count * column_count) / 4;
  executor.parallel_for(task_count, cost, [&](Index task) {
    const Index first_query = task * kQueriesPerTask;
    const Index task_size = std::min(kQueriesPerTask, query_count - first_query);
    // One max-heap of `neighbor_count` entries per query.
    std::vector<Neighbor> heaps(task_size * neighbor_count,
                                {std::numeric_limits<float>::infinity(), 0});
    Eigen::ArrayXXf queries(column_count, task_size);
    for (Index q = 0; q < task_size; ++q) {
      const Index row = first_query + q;
      queries.col(q) = scaled_values.row(row % kBatchSize)
                           .segment(row / kBatchSize * column_count, column_count);
    }
    for (Index batch = 0; batch < batch_count; ++batch) {
      for (Index q = 0; q < task_size; ++q) {
        Batch squared_distances = Batch::Zero();
        for (Index column = 0; column < column_count; ++column) {
          squared_distances +=
              (scaled_values.col(batch * column_count + column) - queries(column, q))
                  .square()
                  .min(max_squares[column]);
        }
        Neighbor* const heap = &heaps[q * neighbor_count];
        // heap->first is the squared distance of the farthest neighbor so far.
        if (squared_distances.minCoeff() >= heap->first) continue;
        for (Index i = 0, row = batch * kBatchSize; i < kBatchSize && row < rows.row_count;
             ++i, ++row) {
          if (squared_distances[i] >= heap->first || row == first_query + q) continue;
          std::pop_heap(heap, heap + neighbor_count);
          heap[neighbor_count - 1] = {squared_distances[i], row};
          std::push_heap(heap, heap + neighbor_count);
        }
      }
    }
    for (Index q = 0; q < task_size; ++q) {
      Neighbor* const heap = &heaps[q * neighbor_count];
      std::sort_heap(heap, heap + neighbor_count);
    }
    for (Index k = 0; k < task_size * neighbor_count; ++k) {
      nearest_rows[first_query * neighbor_count + k] = heaps[k].second;
    }
  });
  return nearest_rows;
}

}  // namespace sgct
