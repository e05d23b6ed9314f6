// Bindings of AdaptiveBasisSolver.
#include "core/adaptive_basis.h"

#include "bindings/convert.h"
#include "bindings/execution.h"
#include "bindings/registration.h"

namespace sgct::bindings {
namespace {

using Solver = AdaptiveBasisSolver;

// Wraps a method whose parameters are (Arguments..., Executor&) in a function whose parameters are
// (self, Arguments..., options), and which releases the GIL.
template <typename... Arguments, typename Method>
auto wrap_method(Method method) {
  return [method](Solver& self, Arguments... arguments, const py::tuple& options) {
    return run_without_gil(
        options, [&](Executor& executor) { return (self.*method)(arguments..., executor); });
  };
}

// Returns the term of a subspace as a list of (transform_index, basis, level) tuples.
py::list to_python_term(const Hierarchy& hierarchy, const MultiIndex& levels) {
  py::list term;
  for (const Axis& axis : hierarchy.create_term(levels)) {
    term.append(py::make_tuple(axis.transform_index, static_cast<int>(axis.basis), axis.level));
  }
  return term;
}

Solver create_solver(const py::sequence& transforms,
                     const std::vector<std::tuple<std::uint8_t, int, int>>& dimensions,
                     const Array<double>& relevance, int initial_level, Index max_functions,
                     const py::tuple& rows, const py::tuple& options) {
  const PythonRowBatch batch(rows);
  std::vector<DimensionSpec> specs;
  specs.reserve(dimensions.size());
  for (const auto& [basis, max_level, category_count] : dimensions) {
    specs.push_back({static_cast<Basis>(basis), max_level, category_count});
  }
  const std::vector<FeatureTransform> transform_vector = to_transforms(transforms);
  const Vector relevance_vector = to_vector(relevance);
  return run_without_gil(options, [&](Executor& executor) {
    return Solver(transform_vector, specs, relevance_vector, initial_level, max_functions,
                  batch.view, executor);
  });
}

void reweight_rows(Solver& self, const Array<double>& residuals, const Array<double>& weights,
                   const py::tuple& options) {
  const Vector residual_vector = to_vector(residuals), weight_vector = to_vector(weights);
  run_without_gil(options, [&](Executor& executor) {
    self.reweight(residual_vector, weight_vector, executor);
  });
}

void damp_coefficients(Solver& self, const Array<double>& previous_coefficients, double step_size) {
  self.damp(to_vector(previous_coefficients), step_size);
}

Array<double> predict_rows(const Solver& self, Index begin, Index end, const py::tuple& options) {
  return to_array(run_without_gil(
      options, [&](Executor& executor) { return self.predict(begin, end, executor); }));
}

py::array sample_errors(Solver& self, const Array<double>& normal_samples,
                        const py::tuple& options) {
  const Index function_count = self.hierarchy().size();
  require(normal_samples.ndim() == 2 && normal_samples.shape(1) == function_count,
          "normal_samples must have the shape (sample_count, ", function_count, ")");
  const Index sample_count = normal_samples.shape(0);
  Vector samples = to_vector(normal_samples);
  run_without_gil(options, [&](Executor& executor) {
    self.sample_errors(samples.data(), sample_count, executor);
  });
  return to_array(std::move(samples)).reshape({sample_count, function_count});
}

py::list find_children(const Solver& self, Index max_subspaces, double threshold,
                       const py::tuple& options) {
  const std::vector<Candidate> children = run_without_gil(options, [&](Executor& executor) {
    return self.find_children(max_subspaces, threshold, executor);
  });
  py::list tuples;
  for (const Candidate& child : children) {
    tuples.append(py::make_tuple(to_python_term(self.hierarchy(), child.levels), child.local_index,
                                 child.prior_variance, child.orthogonal_fraction, child.score));
  }
  return tuples;
}

py::list get_terms(const Solver& self) {
  py::list terms;
  for (const auto& subspace : self.hierarchy().subspaces) {
    terms.append(to_python_term(self.hierarchy(), subspace.levels));
  }
  return terms;
}

}  // namespace

void register_adaptive_basis(py::module_& module) {
  py::class_<Solver>(module, "AdaptiveBasisSolver", py::module_local())
      .def(py::init(&create_solver))
      .def("set_row_count", &Solver::set_row_count)
      .def("set_noise", &Solver::set_noise)
      .def("truncate", &Solver::truncate)
      .def("solve", wrap_method<bool>(&Solver::solve))
      .def("add_children", wrap_method<Index, Index, double>(&Solver::add_children))
      .def("add_parentless_functions", wrap_method<Index>(&Solver::add_parentless_functions))
      .def("add_largest_variance_functions",
           wrap_method<Index>(&Solver::add_largest_variance_functions))
      .def("reweight", reweight_rows)
      .def("damp", damp_coefficients)
      .def("predict", predict_rows)
      .def("sample_errors", sample_errors)
      .def("find_children", find_children)
      .def("get_terms", get_terms)
      .def("get_positions",
           [](const Solver& self) { return to_array(self.hierarchy().compute_positions()); })
      .def("get_coefficients",
           [](const Solver& self) { return to_array(self.posterior().coefficients); })
      .def("compute_degrees_of_freedom",
           [](const Solver& self) { return to_array(self.posterior().degrees_of_freedom); })
      .def("get_ridges", [](const Solver& self) { return to_array(self.compute_ridges()); })
      .def("get_prior_weights", [](const Solver& self) { return to_array(self.prior().weights()); })
      .def_property_readonly("size", [](const Solver& self) { return self.hierarchy().size(); })
      .def_property_readonly("first_float32", &Solver::first_float32)
      .def_property_readonly("noise_variance", &Solver::noise_variance)
      .def_property_readonly("training_error", &Solver::training_error);
}

}  // namespace sgct::bindings
