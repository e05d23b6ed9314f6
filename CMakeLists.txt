cmake_minimum_required(VERSION 3.19...3.31)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug")
project(sgct LANGUAGES CXX)

option(SGCT_WERROR "Treat compiler warnings as errors" OFF)
option(SGCT_BENCHMARKS "Build the microbenchmarks instead of the Python modules" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Eigen 3.4.0 rejects any range of versions that spans two major ones, so no version is requested.
find_package(Eigen3 CONFIG REQUIRED PATH_SUFFIXES cmeel.prefix/share/eigen3/cmake)
if(Eigen3_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "Eigen 3.4 or later is required, but ${Eigen3_DIR} has ${Eigen3_VERSION}.")
endif()
message(STATUS "Eigen ${Eigen3_VERSION}: ${Eigen3_DIR}")
find_package(Threads REQUIRED)

if(MSVC)
  # Eigen and pybind11 overflow the default object format. C4068 is about `#pragma GCC unroll`.
  add_compile_options(/bigobj /permissive- /utf-8 /wd4068 $<$<BOOL:${SGCT_WERROR}>:/WX>)
  # A constexpr std::mutex crashes in an older msvcp140.dll, which another package may have loaded.
  add_compile_definitions(NOMINMAX _DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR)
else()
  # The two -fno flags change no result; they let loops with comparisons and sqrt vectorize.
  add_compile_options(-Wall -Wextra -Wpedantic -fno-math-errno -fno-trapping-math
                      $<$<BOOL:${SGCT_WERROR}>:-Werror>)
endif()

# By default Eigen puts temporaries of up to 128 KiB on the stack: a thread's whole stack on musl.
set(eigen_definitions EIGEN_MPL2_ONLY EIGEN_STACK_ALLOCATION_LIMIT=8192)

set(flags_baseline "")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw -mprefer-vector-width=512)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # These compilers warn about their own AVX-512 headers.
  list(APPEND flags_avx512 -Wno-maybe-uninitialized -Wno-uninitialized)
endif()
# MSVC lacks __builtin_cpu_supports, MinGW misaligns AVX values on the stack, and one Apple build
# may contain several architectures. Those, like other processors, get only the baseline module.
set(default_instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64" AND NOT WIN32 AND NOT APPLE)
  list(APPEND default_instruction_sets avx2 avx512)
endif()
set(SGCT_LEVELS "${default_instruction_sets}"
    CACHE STRING "Instruction sets to build, baseline first")

# Eigen code built with different flags must never share a binary: one library per instruction set.
file(GLOB core_sources CONFIGURE_DEPENDS src/cpp/core/*.cpp)
foreach(instruction_set IN LISTS SGCT_LEVELS)
  add_library(core_${instruction_set} STATIC ${core_sources})
  target_include_directories(core_${instruction_set} PUBLIC src/cpp)
  target_compile_options(core_${instruction_set} PRIVATE ${flags_${instruction_set}})
  target_compile_definitions(core_${instruction_set} PRIVATE ${eigen_definitions})
  target_link_libraries(core_${instruction_set} PRIVATE Eigen3::Eigen PUBLIC Threads::Threads)
endforeach()

if(SGCT_BENCHMARKS)
  add_subdirectory(bench/cpp)
  return()
endif()

find_package(Python 3.15 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# The bindings use no Eigen type, so one baseline build serves every instruction set.
file(GLOB binding_sources CONFIGURE_DEPENDS src/cpp/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/module\\.cpp$")
add_library(bindings OBJECT ${binding_sources})
target_include_directories(bindings PUBLIC src/cpp)
target_link_libraries(bindings PUBLIC pybind11::module)

string(TOUPPER "${SGCT_LEVELS}" availability_macros)
list(TRANSFORM availability_macros PREPEND SGCT_HAS_)
foreach(instruction_set IN LISTS SGCT_LEVELS)
  python_add_library(_core_${instruction_set} MODULE WITH_SOABI src/cpp/bindings/module.cpp)
  target_compile_definitions(_core_${instruction_set}
                             PRIVATE SGCT_MODULE=_core_${instruction_set} ${availability_macros})
  target_link_libraries(_core_${instruction_set} PRIVATE bindings core_${instruction_set})
  install(TARGETS _core_${instruction_set} DESTINATION sgct)
endforeach()
