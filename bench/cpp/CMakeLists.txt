# Requires Eigen and Google Benchmark (on Debian: libeigen3-dev and libbenchmark-dev).
#
#   cmake -S . -B build/bench -DSGCT_BENCHMARKS=ON && cmake --build build/bench --parallel 2
#   build/bench/bench/cpp/bench_avx2
#
# An executable runs only on a processor that supports its instruction set.
find_package(benchmark CONFIG REQUIRED)

# Like the bindings, the benchmarks use no Eigen type, so one build serves every instruction set.
add_library(benchmarks OBJECT component_grids.cpp hierarchical.cpp lattice.cpp problem.cpp
                              product_kernel.cpp)
target_include_directories(benchmarks PRIVATE ${PROJECT_SOURCE_DIR}/src/cpp)
target_link_libraries(benchmarks PUBLIC benchmark::benchmark_main)

foreach(instruction_set IN LISTS SGCT_LEVELS)
  add_executable(bench_${instruction_set})
  target_link_libraries(bench_${instruction_set} PRIVATE benchmarks core_${instruction_set})
endforeach()
