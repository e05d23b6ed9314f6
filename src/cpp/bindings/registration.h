// The functions that add one topic each to the Python module. register_NAME is defined in NAME.cpp,
// and _core.pyi declares what it adds.
#pragma once

#include <pybind11/pybind11.h>

namespace sgct::bindings {

void register_adaptive_basis(pybind11::module_& module);
void register_component_grids(pybind11::module_& module);
void register_hierarchical(pybind11::module_& module);
void register_lattice(pybind11::module_& module);
void register_models(pybind11::module_& module);
void register_product_kernel(pybind11::module_& module);

}  // namespace sgct::bindings
