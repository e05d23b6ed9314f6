// Bindings of the normal equations of hierarchical functions, and of their solver.
#include "bindings/convert.h"
#include "bindings/execution.h"
#include "bindings/registration.h"
#include "core/gram.h"
#include "core/ridge.h"
#include "core/term_traversal.h"

namespace sgct::bindings {
namespace {

py::tuple assemble_normal_equations(const py::sequence& transforms, const py::sequence& terms,
                                    const Array<Index>& positions, Index first_new,
                                    Index first_float32, const py::tuple& rows,
                                    const py::tuple& options) {
  const PythonRowBatch batch(rows);
  const Space space = to_space(transforms, terms);
  const std::vector<Index> position_vector = to_vector(positions);
  NormalEquations equations = run_without_gil(options, [&](Executor& executor) {
    return sgct::assemble_normal_equations(space, position_vector, first_new, first_float32,
                                           batch.view, executor);
  });
  return py::make_tuple(to_array(std::move(equations.gram)), to_array(std::move(equations.rhs)));
}

Array<double> unpack_gram(const Array<double>& gram, Index size) {
  require_size("gram", gram, get_packed_offset(size));
  Array<double> matrix({size, size});
  sgct::unpack_gram(gram.data(), size, matrix.mutable_data());
  return matrix;
}

py::array compute_function_sums(const py::sequence& transforms, const py::sequence& terms,
                                bool use_support, const py::tuple& rows, const py::tuple& options) {
  const PythonRowBatch batch(rows);
  const Space space = to_space(transforms, terms);
  const SumType sum_type = use_support ? SumType::kSupport : SumType::kSquares;
  Vector sums = run_without_gil(options, [&](Executor& executor) {
    return sgct::compute_function_sums(space, batch.view, sum_type, executor);
  });
  return to_array(std::move(sums)).reshape({space.size(), Index{2}});
}

RidgeFactor create_factor(const Array<double>& gram, const Array<double>& ridges,
                          const py::tuple& options) {
  require_size("gram", gram, get_packed_offset(ridges.size()));
  const Vector ridge_vector = to_vector(ridges);
  return run_without_gil(options, [&](Executor& executor) {
    return RidgeFactor(gram.data(), ridge_vector, executor);
  });
}

Array<double> solve_equations(RidgeFactor& self, const Array<double>& rhs,
                              const py::tuple& options) {
  require_size("rhs", rhs, self.size());
  return to_array(run_without_gil(
      options, [&](Executor& executor) { return self.solve(rhs.data(), executor); }));
}

Array<double> compute_degrees_of_freedom(RidgeFactor& self, const py::tuple& options) {
  return to_array(run_without_gil(
      options, [&](Executor& executor) { return self.compute_degrees_of_freedom(executor); }));
}

py::array correlate_samples(RidgeFactor& self, const Array<double>& normal_samples,
                            const py::tuple& options) {
  require(normal_samples.ndim() == 2 && normal_samples.shape(1) == self.size(),
          "normal_samples must have the shape (sample_count, ", self.size(), ")");
  const Index sample_count = normal_samples.shape(0);
  Vector samples = to_vector(normal_samples);
  run_without_gil(options,
                  [&](Executor&) { self.correlate_samples(samples.data(), sample_count); });
  return to_array(std::move(samples)).reshape({sample_count, self.size()});
}

}  // namespace

void register_hierarchical(py::module_& module) {
  module.def("assemble_normal_equations", assemble_normal_equations);
  module.def("unpack_gram", unpack_gram);
  module.def("compute_function_sums", compute_function_sums);

  py::class_<RidgeFactor>(module, "RidgeFactor", py::module_local())
      .def(py::init(&create_factor))
      .def_property_readonly("ridges",
                             [](const RidgeFactor& self) { return to_array(self.ridges()); })
      .def("solve", solve_equations)
      .def("correlate_samples", correlate_samples)
      .def("compute_degrees_of_freedom", compute_degrees_of_freedom);
}

}  // namespace sgct::bindings
