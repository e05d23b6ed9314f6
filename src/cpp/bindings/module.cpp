// The entry point of an extension module. It is compiled once per instruction set, with the name of
// the module in SGCT_MODULE.
#include <pybind11/stl.h>

#include <string>
#include <vector>

#include "bindings/registration.h"

namespace {

// Returns the instruction sets that both this build and this processor support, slowest first.
std::vector<std::string> get_instruction_sets() {
  std::vector<std::string> names{"baseline"};
#ifdef SGCT_HAS_AVX2
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) names.emplace_back("avx2");
#endif
#ifdef SGCT_HAS_AVX512
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    names.emplace_back("avx512");
  }
#endif
  return names;
}

}  // namespace

PYBIND11_MODULE(SGCT_MODULE, module) {
  module.def("get_instruction_sets", get_instruction_sets);
  sgct::bindings::register_models(module);
  sgct::bindings::register_component_grids(module);
  sgct::bindings::register_hierarchical(module);
  sgct::bindings::register_adaptive_basis(module);
  sgct::bindings::register_product_kernel(module);
  sgct::bindings::register_lattice(module);
}
