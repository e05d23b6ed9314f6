// Parallel loops whose results do not depend on the thread count. A *cost* is an estimated number
// of multiply-adds, and a *range* is a sequence of consecutive rows that one task processes.
#include "core/parallel.h"

#include <algorithm>
#include <exception>
#include <future>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace sgct {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};
// In multiply-adds. Starting and joining a thread costs about a tenth of this.
constexpr double kMinCostPerThread = 3e6;
constexpr Index kMaxRangeCount = 64;
constexpr Index kMinRowsPerRange = 256;

// Returns the number of ranges into which to split the rows. It is a power of two, so that the
// ranges divide evenly among common thread counts.
Index choose_range_count(Index row_count, double cost_per_row, double min_cost_per_range) {
  const double max_count = static_cast<double>(row_count) * cost_per_row / min_cost_per_range;
  Index range_count = 1;
  while (range_count < kMaxRangeCount && 2.0 * static_cast<double>(range_count) <= max_count &&
         2 * range_count * kMinRowsPerRange <= row_count) {
    range_count *= 2;
  }
  return range_count;
}

}  // namespace

Executor::Executor(int thread_count, std::function<void()> poll)
    : thread_count_(std::max(thread_count, 1)), poll_(std::move(poll)) {}

// Throws if another task has failed. On the constructing thread, also calls poll_ if it is due;
// that callback throws to cancel the call.
void Executor::check_cancellation() {
  if (is_canceled_.load(std::memory_order_relaxed)) {
    throw std::runtime_error("the call was canceled");
  }
  if (!poll_ || std::this_thread::get_id() != polling_thread_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now - last_poll_time_ < kPollInterval) return;
  last_poll_time_ = now;
  poll_();
}

// Calls body(task) for each task, and rethrows the first exception. Cheap and nested loops run on
// the calling thread.
void Executor::parallel_for(Index task_count, double cost, const std::function<void(Index)>& body) {
  const auto worker_count =
      static_cast<Index>(std::min({static_cast<double>(thread_count_),
                                   static_cast<double>(task_count), cost / kMinCostPerThread}));
  if (worker_count < 2 || is_in_parallel_loop_.exchange(true)) {
    for (Index task = 0; task < task_count; ++task) {
      check_cancellation();
      body(task);
    }
    return;
  }

  std::exception_ptr first_exception;
  std::once_flag exception_flag;
  const auto call_or_cancel = [&](const auto& action) {
    try {
      action();
    } catch (...) {
      std::call_once(exception_flag, [&] { first_exception = std::current_exception(); });
      is_canceled_ = true;
    }
  };
  std::atomic<Index> next_task{0};
  const auto run_tasks = [&] {
    for (Index task = next_task++; task < task_count; task = next_task++) {
      check_cancellation();
      body(task);
    }
  };
  // The calling thread is worker 0. It keeps polling while it waits for the other workers.
  std::vector<std::future<void>> workers;
  for (Index worker = 1; worker < worker_count; ++worker) {
    workers.push_back(std::async(std::launch::async, [&] { call_or_cancel(run_tasks); }));
  }
  call_or_cancel(run_tasks);
  for (const auto& worker : workers) {
    while (worker.wait_for(kPollInterval) != std::future_status::ready) {
      call_or_cancel([this] { check_cancellation(); });
    }
  }
  is_in_parallel_loop_ = false;
  if (first_exception) std::rethrow_exception(first_exception);
}

void Executor::for_each_range(Index row_count, double cost_per_row,
                              const std::function<void(Index, Index)>& body) {
  const Index range_count = choose_range_count(row_count, cost_per_row, kMinCostPerThread);
  parallel_for(range_count, static_cast<double>(row_count) * cost_per_row, [&](Index range) {
    body(row_count * range / range_count, row_count * (range + 1) / range_count);
  });
}

// Returns `sum_count` sums, to which body(begin, end, sums) adds the rows of one range. The ranges
// and the order of their reduction depend only on the arguments, so the rounding is reproducible.
Vector Executor::sum_over_ranges(Index row_count, double cost_per_row, Index sum_count,
                                 const std::function<void(Index, Index, double*)>& body) {
  // More sums than this are not duplicated per range.
  constexpr Index kMaxPartialSize = Index{1} << 22;
  // A range must amortize the zeroing and the reduction of its partial sums. The factor is
  // empirical.
  const double min_cost_per_range =
      std::max(2 * kMinCostPerThread, 250.0 * static_cast<double>(sum_count));
  const Index range_count = sum_count > kMaxPartialSize
                                ? 1
                                : choose_range_count(row_count, cost_per_row, min_cost_per_range);
  Vector totals(sum_count);
  if (range_count == 1) {
    body(0, row_count, totals.data());
    return totals;
  }
  // The ranges are processed in batches, so that the thread count bounds the memory of the partial
  // sums.
  const Index max_batch_size =
      std::min(range_count, std::max<Index>(thread_count_, kMaxPartialSize / 16 / (sum_count + 1)));
  std::vector<Vector> partial_sums(max_batch_size);
  for (Index first_range = 0; first_range < range_count; first_range += max_batch_size) {
    const Index batch_size = std::min(max_batch_size, range_count - first_range);
    parallel_for(batch_size, static_cast<double>(batch_size) * min_cost_per_range, [&](Index k) {
      const Index range = first_range + k;
      partial_sums[k].assign(sum_count, 0.0);
      body(row_count * range / range_count, row_count * (range + 1) / range_count,
           partial_sums[k].data());
    });
    for (Index k = 0; k < batch_size; ++k) {
      for (Index i = 0; i < sum_count; ++i) totals[i] += partial_sums[k][i];
    }
  }
  return totals;
}

}  // namespace sgct
