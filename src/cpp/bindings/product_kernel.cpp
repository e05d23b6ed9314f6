// Bindings of the Gaussian process evidence.
#include "core/product_kernel.h"

#include "bindings/convert.h"
#include "bindings/execution.h"
#include "bindings/registration.h"

namespace sgct::bindings {
namespace {

ProductKernel create_kernel(const Array<double>& values, std::vector<Index> offsets) {
  require(values.ndim() == 2, "values has ndim=", values.ndim(), "; expected 2");
  return {to_vector(values), std::move(offsets), values.shape(1)};
}

Evidence compute_evidence(const ProductKernel& self, const Array<double>& variances, double scale,
                          double constant, const Array<double>& noise_variances,
                          const Array<double>& targets, const py::tuple& options) {
  const Vector variance_vector = to_vector(variances);
  const Vector noise_vector = to_vector(noise_variances);
  const Vector target_vector = to_vector(targets);
  return run_without_gil(options, [&](Executor& executor) {
    return self.compute_evidence(variance_vector, scale, constant, noise_vector, target_vector,
                                 executor);
  });
}

}  // namespace

void register_product_kernel(py::module_& module) {
  py::class_<Evidence>(module, "Evidence", py::module_local())
      .def_readonly("negative_log_evidence", &Evidence::negative_log_evidence)
      .def_readonly("scale_gradient", &Evidence::scale_gradient)
      .def_readonly("noise_gradient", &Evidence::noise_gradient)
      .def_property_readonly("variance_gradient",
                             [](const Evidence& self) { return to_array(self.variance_gradient); })
      .def_property_readonly("loo_residuals",
                             [](const Evidence& self) { return to_array(self.loo_residuals); })
      .def_property_readonly("loo_precisions",
                             [](const Evidence& self) { return to_array(self.loo_precisions); });

  py::class_<ProductKernel>(module, "ProductKernel", py::module_local())
      .def(py::init(&create_kernel))
      .def("compute_evidence", compute_evidence);
}

}  // namespace sgct::bindings
