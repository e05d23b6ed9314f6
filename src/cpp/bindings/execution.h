// Calls into the core that release the GIL, and that Ctrl-C or a deadline can interrupt.
#pragma once

#include <pybind11/pybind11.h>

#include <utility>

#include "core/parallel.h"

namespace sgct::bindings {

namespace py = pybind11;

// Releases the GIL for its lifetime. Unlike py::gil_scoped_release, it can reacquire the GIL
// temporarily with the saved thread state. If a daemon thread does so while Python finalizes,
// Python blocks it until the process exits.
class GilRelease {
 public:
  GilRelease() : thread_state_(PyEval_SaveThread()) {}
  ~GilRelease() { PyEval_RestoreThread(thread_state_); }
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  // Throws py::error_already_set with KeyboardInterrupt after Ctrl-C, or with DeadlineExceededError
  // if time.monotonic() exceeds `deadline`. Only the constructing thread may call it.
  void check_interrupts(double deadline) const;

 private:
  PyThreadState* thread_state_;
};

// Returns function(executor), called without the GIL. `options` is a Python `ExecutionOptions`, the
// tuple (thread_count, deadline). Throws as GilRelease::check_interrupts does.
template <typename Function>
auto run_without_gil(const py::tuple& options, const Function& function) {
  const auto [thread_count, deadline] = options.cast<std::pair<int, double>>();
  const GilRelease release;
  Executor executor(thread_count,
                    [&release, deadline = deadline] { release.check_interrupts(deadline); });
  return function(executor);
}

}  // namespace sgct::bindings
