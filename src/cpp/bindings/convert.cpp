#include "bindings/convert.h"

#include <unordered_map>

namespace sgct::bindings {

PythonRowBatch::PythonRowBatch(const py::tuple& rows)
    : X(rows[0].cast<py::array>()),
      targets(rows[1].cast<std::optional<Array<double>>>()),
      weights(rows[2].cast<std::optional<Array<double>>>()) {
  const bool is_float32 = py::isinstance<py::array_t<float>>(X);
  require(X.ndim() == 2, "rows.X has ndim=", X.ndim(), "; expected 2");
  require(is_float32 || py::isinstance<py::array_t<double>>(X),
          "rows.X must have the dtype float64 or float32");
  const Index item_size = X.itemsize();
  require(X.strides(0) % item_size == 0 && X.strides(1) % item_size == 0 &&
              reinterpret_cast<std::uintptr_t>(X.data()) % item_size == 0,
          "the address and the strides of rows.X must be multiples of itemsize=", item_size);
  if (targets) require_size("rows.targets", *targets, X.shape(0));
  if (weights) require_size("rows.weights", *weights, X.shape(0));
  view.data = X.data();
  view.is_float32 = is_float32;
  view.row_count = X.shape(0);
  view.column_count = X.shape(1);
  view.row_stride = X.strides(0) / item_size;
  view.column_stride = X.strides(1) / item_size;
  view.targets = targets ? targets->data() : nullptr;
  view.weights = weights ? weights->data() : nullptr;
}

std::vector<FeatureTransform> to_transforms(const py::sequence& transforms) {
  using Fields =
      std::tuple<Index, Array<double>, Array<double>, double, double, double, double, bool>;
  std::vector<FeatureTransform> converted;
  for (const auto& transform : transforms) {
    const auto [column, x, u, low, high, missing, period, logarithmic] = transform.cast<Fields>();
    converted.push_back(
        {column, to_vector(x), to_vector(u), low, high, missing, period, logarithmic});
  }
  return converted;
}

Space to_space(const py::sequence& transforms, const py::sequence& terms) {
  using Fields = std::tuple<Index, std::uint8_t, int, Vector>;
  // Most axis objects occur in many terms, so each is converted once and cached by its address.
  std::unordered_map<PyObject*, Index> index_by_address;
  std::vector<py::object> references;  // prevent the reuse of a cached address
  std::vector<Axis> axes;
  std::vector<std::vector<Index>> indexed_terms;
  for (const auto& term : terms) {
    std::vector<Index>& axis_indices = indexed_terms.emplace_back();
    for (const py::handle axis : term) {
      const auto [entry, is_new] = index_by_address.try_emplace(axis.ptr(), axes.size());
      if (is_new) {
        auto [transform_index, basis, level, knots] = axis.cast<Fields>();
        axes.push_back({transform_index, static_cast<Basis>(basis), level, std::move(knots)});
        references.push_back(py::reinterpret_borrow<py::object>(axis));
      }
      axis_indices.push_back(entry->second);
    }
  }
  return {to_transforms(transforms), axes, std::move(indexed_terms)};
}

}  // namespace sgct::bindings
