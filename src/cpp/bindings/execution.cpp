#include "bindings/execution.h"

#include <exception>

namespace sgct::bindings {
namespace {

// Sets Python's error indicator after Ctrl-C or after `deadline`. Requires the GIL.
void check_signals_and_deadline(double deadline) {
  if (PyErr_CheckSignals() != 0) return;
  PyObject* module = PyImport_ImportModule("sgct._base.deadline");
  if (module == nullptr) return;
  Py_DecRef(PyObject_CallMethod(module, "check_deadline", "d", deadline));
  Py_DecRef(module);
}

}  // namespace

void GilRelease::check_interrupts(double deadline) const {
  PyEval_RestoreThread(thread_state_);
  check_signals_and_deadline(deadline);
  const std::exception_ptr error =
      PyErr_Occurred() == nullptr ? nullptr : std::make_exception_ptr(py::error_already_set());
  PyEval_SaveThread();
  if (error) std::rethrow_exception(error);
}

}  // namespace sgct::bindings
