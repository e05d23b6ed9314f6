// Parallel loops, the only source of threads in the core. No result depends on the thread count.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "core/vector.h"

namespace sgct {

// The thread limit and the cancellation flag of one call into the core. A function that takes an
// Executor propagates the exceptions of its `poll` callback.
class Executor {
 public:
  // `poll` is called on the constructing thread about every 50 ms, and throws to cancel the call.
  explicit Executor(int thread_count = 1, std::function<void()> poll = {});

  // Calls `poll` if it is due, and throws std::runtime_error if another task has failed.
  // Thread-safe, and cheap enough to call once per tile.
  void check_cancellation();

  // Calls body(0), ..., body(task_count - 1) in any order, and rethrows the first exception. `cost`
  // estimates the multiply-adds of all tasks. Cheap and nested loops run on the calling thread.
  void parallel_for(Index task_count, double cost, const std::function<void(Index)>& body);

  // Calls body(begin, end) for disjoint ranges that cover [0, row_count).
  void for_each_range(Index row_count, double cost_per_row,
                      const std::function<void(Index, Index)>& body);

  // Returns `sum_count` sums over the rows [0, row_count). body(begin, end, sums) adds the rows of
  // its range to `sums`, which is zero-initialized. The ranges and the order of their reduction
  // depend only on the arguments.
  Vector sum_over_ranges(Index row_count, double cost_per_row, Index sum_count,
                         const std::function<void(Index, Index, double*)>& body);

 private:
  int thread_count_;
  std::function<void()> poll_;
  std::thread::id polling_thread_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point last_poll_time_ = std::chrono::steady_clock::now();
  std::atomic<bool> is_canceled_{false};
  std::atomic<bool> is_in_parallel_loop_{false};
};

}  // namespace sgct
