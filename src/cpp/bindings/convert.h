// Conversions between Python objects and the types of the core. All of them require the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/space.h"

namespace sgct::bindings {

namespace py = pybind11;

// A C-contiguous NumPy array. An argument of another type or layout is converted by copying.
template <typename T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

// Return a flattened copy of `array`.
inline Vector to_vector(const Array<double>& array) {
  return {array.data(), array.data() + array.size()};
}
inline std::vector<Index> to_vector(const Array<Index>& array) {
  return {array.data(), array.data() + array.size()};
}

// Returns a 1-D array that takes ownership of the memory of `values`.
template <typename T, typename Allocator>
Array<T> to_array(std::vector<T, Allocator> values) {
  using Storage = std::vector<T, Allocator>;
  auto* storage = new Storage(std::move(values));
  const py::capsule capsule(storage, [](void* data) { delete static_cast<Storage*>(data); });
  return Array<T>(static_cast<py::ssize_t>(storage->size()), storage->data(), capsule);
}

// A converted Python `RowBatch`, the tuple (X, targets or None, weights or None). It keeps the
// arrays alive to which `view` points. X is never copied.
struct PythonRowBatch {
  // Throws std::invalid_argument unless X is an aligned 2-D array of float64 or float32, and the
  // targets and weights, if given, have one entry per row.
  explicit PythonRowBatch(const py::tuple& rows);

  py::array X;
  std::optional<Array<double>> targets, weights;
  RowBatch view;
};

// Converts a sequence of Python `FeatureTransform` tuples, without validating them.
std::vector<FeatureTransform> to_transforms(const py::sequence& transforms);

// Converts transforms and terms, which are sequences of Python `Axis` tuples. Throws as the
// constructor of Space does.
Space to_space(const py::sequence& transforms, const py::sequence& terms);

}  // namespace sgct::bindings
