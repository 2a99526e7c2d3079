find_package(CLI11 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(hwy 1.0 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)

# Compiled in, fmt is one library fewer for a wheel to bundle.
set(tensortap_fmt fmt::fmt)
if(SKBUILD)
  set(tensortap_fmt fmt::fmt-header-only)
endif()

# Some distributions ship these without a CMake package.
function(tensortap_find_library target header library)
  find_path(${target}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${target}_LIBRARY ${library} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${${target}_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${${target}_INCLUDE_DIR}")
endfunction()
tensortap_find_library(tensortap_pcre2 pcre2.h pcre2-8)
tensortap_find_library(tensortap_xxhash xxhash.h xxhash)
tensortap_find_library(tensortap_zstd zstd.h zstd)

# The kernels reinterpret lanes and keep vectors in structs. The first rules out Highway's one-lane
# target in favour of its emulated one, and the second rules out vectors of unknown size.
add_library(tensortap_highway INTERFACE IMPORTED)
target_link_libraries(tensortap_highway INTERFACE hwy::hwy)
target_compile_definitions(tensortap_highway INTERFACE
  HWY_BROKEN_EMU128=0
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

if(NOT SKBUILD)
  find_package(Torch QUIET)
endif()
if(NOT Torch_FOUND)
  message(STATUS "LibTorch was not found: building without tensortap::torch and the examples")
endif()

find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
if(Python_FOUND)
  find_package(nanobind 2.9 QUIET CONFIG HINTS ${Python_SITELIB}/nanobind/cmake)
endif()
if(SKBUILD AND NOT nanobind_FOUND)
  message(FATAL_ERROR "A wheel needs Python's headers and nanobind")
elseif(NOT nanobind_FOUND)
  message(STATUS "Python or nanobind was not found: building without the Python package")
endif()

# CUDA is compiled if nvcc is found. -DCMAKE_CUDA_COMPILER=OFF leaves it out.
include(CheckLanguage)
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER} CACHE FILEPATH "The compiler that nvcc calls")
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(TENSORTAP_CUDA_ARCHITECTURES 75-real 80-real 90 CACHE STRING
      "The GPUs to compile for. Newer ones compile the last one's PTX when they first run it")
  # A CUDA build of LibTorch has put its own flags and GPUs here.
  set(CMAKE_CUDA_FLAGS "$CACHE{CMAKE_CUDA_FLAGS}")
  enable_language(CUDA)
  # Debian 12's CMake, 3.25.1, does not know the flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
else()
  message(STATUS "nvcc was not found: GPU tensors will be copied to the host")
endif()
