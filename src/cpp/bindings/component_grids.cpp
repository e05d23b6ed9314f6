// Bindings of the combination technique.
#include "core/component_grids.h"

#include "bindings/convert.h"
#include "bindings/execution.h"
#include "bindings/registration.h"
#include "core/dot_products.h"
#include "core/integrals.h"

namespace sgct::bindings {
namespace {

Array<double> compute_moments(const ComponentGrids& self, const py::tuple& rows,
                              const py::tuple& options) {
  const PythonRowBatch batch(rows);
  return to_array(run_without_gil(
      options, [&](Executor& executor) { return self.compute_moments(batch.view, executor); }));
}

py::tuple solve_grids(const ComponentGrids& self, const Array<double>& moments,
                      bool use_gradient_penalty, double ridge, bool with_leverages,
                      const py::tuple& options) {
  const Penalty penalty = use_gradient_penalty ? Penalty::kGradient : Penalty::kIdentity;
  const Vector moment_vector = to_vector(moments);
  auto solution = run_without_gil(options, [&](Executor& executor) {
    return self.solve(moment_vector, penalty, ridge, with_leverages, executor);
  });
  return py::make_tuple(to_array(std::move(solution.coefficients)),
                        to_array(std::move(solution.leverages)));
}

Array<double> predict_grids(const ComponentGrids& self, const py::tuple& rows,
                            const Array<double>& coefficients, const Array<double>& leverages,
                            const py::tuple& options) {
  const PythonRowBatch batch(rows);
  ComponentGrids::Solution solution{to_vector(coefficients), to_vector(leverages)};
  Array<double> values({self.space().term_count(), batch.view.row_count});
  double* const value_data = values.mutable_data();
  run_without_gil(options, [&](Executor& executor) {
    self.predict(batch.view, std::move(solution), value_data, executor);
  });
  return values;
}

py::array compute_value_products(const ComponentGrids& self, const py::tuple& rows,
                                 const Array<double>& coefficients, const Array<double>& leverages,
                                 const py::tuple& options) {
  const PythonRowBatch batch(rows);
  ComponentGrids::Solution solution{to_vector(coefficients), to_vector(leverages)};
  Vector products = run_without_gil(options, [&](Executor& executor) {
    return self.compute_value_products(batch.view, std::move(solution), executor);
  });
  const Index size = self.space().term_count() + 1;
  return to_array(std::move(products)).reshape({size, size});
}

py::array compute_gradient_products(const ComponentGrids& self, const Array<double>& coefficients,
                                    const py::tuple& options) {
  const Vector coefficient_vector = to_vector(coefficients);
  Vector products = run_without_gil(options, [&](Executor& executor) {
    return sgct::compute_gradient_products(self.space(), coefficient_vector, executor);
  });
  const Index grid_count = self.space().term_count();
  return to_array(std::move(products)).reshape({grid_count, grid_count});
}

py::array compute_dot_products(const Array<double>& a, const Array<double>& b,
                               const py::tuple& options) {
  require(a.ndim() == 2 && b.ndim() == 2, "a and b have ndim=", a.ndim(), " and ndim=", b.ndim(),
          "; expected 2");
  const Index length = a.shape(1);
  require(b.shape(1) == length, "b has ", b.shape(1), " columns; expected ", length, " as in a");
  const MatrixView a_view{a.data(), a.shape(0), length}, b_view{b.data(), b.shape(0), length};
  Vector products = run_without_gil(options, [&](Executor& executor) {
    Vector sums(a_view.row_count * b_view.row_count);
    add_dot_products(a_view, b_view, length, sums.data(), executor);
    if (a_view == b_view) copy_lower_to_upper(sums.data(), a_view.row_count);
    return sums;
  });
  return to_array(std::move(products)).reshape({a_view.row_count, b_view.row_count});
}

}  // namespace

void register_component_grids(py::module_& module) {
  py::class_<ComponentGrids>(module, "ComponentGrids", py::module_local())
      .def(py::init([](const py::sequence& transforms, const py::sequence& terms) {
        return ComponentGrids(to_space(transforms, terms));
      }))
      .def_property_readonly("offsets", &ComponentGrids::offsets)
      .def_property_readonly("byte_count", &ComponentGrids::byte_count)
      .def("compute_moments", compute_moments)
      .def("solve", solve_grids)
      .def("predict", predict_grids)
      .def("compute_value_products", compute_value_products)
      .def("compute_gradient_products", compute_gradient_products);

  module.def("compute_dot_products", compute_dot_products);
}

}  // namespace sgct::bindings
