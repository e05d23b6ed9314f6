// Bindings of the lattices and of the nearest neighbor search.
#include "core/lattice.h"

#include "bindings/convert.h"
#include "bindings/execution.h"
#include "bindings/registration.h"
#include "core/neighbors.h"

namespace sgct::bindings {
namespace {

// Converts a sequence of Python Lattice tuples, without validating them.
std::vector<Lattice> to_lattices(const py::sequence& lattices) {
  using Fields = std::tuple<std::vector<Index>, Vector, Vector, std::vector<Index>>;
  std::vector<Lattice> converted;
  for (const auto& lattice : lattices) {
    auto [columns, scales, shifts, categorical_columns] = lattice.cast<Fields>();
    converted.push_back(
        {std::move(columns), std::move(scales), std::move(shifts), std::move(categorical_columns)});
  }
  return converted;
}

py::array find_nearest_rows(const py::tuple& rows, const Array<double>& scales,
                            const std::vector<bool>& is_categorical, Index query_count,
                            Index neighbor_count, const py::tuple& options) {
  const PythonRowBatch batch(rows);
  const Vector scale_vector = to_vector(scales);
  auto indices = run_without_gil(options, [&](Executor& executor) {
    return sgct::find_nearest_rows(batch.view, scale_vector, is_categorical, query_count,
                                   neighbor_count, executor);
  });
  return to_array(std::move(indices)).reshape({query_count, neighbor_count});
}

py::list find_lattice_vertices(const py::sequence& lattices, const py::tuple& rows,
                               Index max_vertices, const py::tuple& options) {
  const PythonRowBatch batch(rows);
  const std::vector<Lattice> lattice_vector = to_lattices(lattices);
  auto keys = run_without_gil(options, [&](Executor& executor) {
    return sgct::find_lattice_vertices(lattice_vector, batch.view, max_vertices, executor);
  });
  py::list key_arrays;
  for (auto& lattice_keys : keys) key_arrays.append(to_array(std::move(lattice_keys)));
  return key_arrays;
}

LatticeEnsemble create_ensemble(const py::sequence& lattices,
                                const std::vector<Array<VertexKey>>& keys) {
  std::vector<std::vector<VertexKey>> key_vectors;
  key_vectors.reserve(keys.size());
  for (const auto& array : keys)
    key_vectors.emplace_back(array.data(), array.data() + array.size());
  return {to_lattices(lattices), key_vectors};
}

py::tuple predict_ensemble(const LatticeEnsemble& self, const py::tuple& rows,
                           const Array<double>& coefficients, bool with_jacobian,
                           const py::tuple& options) {
  require_size("coefficients", coefficients, self.size());
  const PythonRowBatch batch(rows);
  Array<double> values(batch.view.row_count);
  Array<double> jacobian({with_jacobian ? batch.view.column_count : 0, batch.view.row_count});
  double* const value_data = values.mutable_data();
  double* const jacobian_data = with_jacobian ? jacobian.mutable_data() : nullptr;
  run_without_gil(options, [&](Executor& executor) {
    self.predict(batch.view, coefficients.data(), value_data, jacobian_data, executor);
  });
  return py::make_tuple(values, jacobian);
}

Array<double> compute_weighted_sums(const LatticeEnsemble& self, const py::tuple& rows,
                                    const py::tuple& options) {
  const PythonRowBatch batch(rows);
  return to_array(run_without_gil(options, [&](Executor& executor) {
    return self.compute_weighted_sums(batch.view, executor);
  }));
}

}  // namespace

void register_lattice(py::module_& module) {
  module.def("find_nearest_rows", find_nearest_rows);
  module.def("find_lattice_vertices", find_lattice_vertices);

  py::class_<LatticeEnsemble>(module, "LatticeEnsemble", py::module_local())
      .def(py::init(&create_ensemble))
      .def("predict", predict_ensemble)
      .def("compute_weighted_sums", compute_weighted_sums);
}

}  // namespace sgct::bindings
