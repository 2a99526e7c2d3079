cmake_minimum_required(VERSION 3.25)
project(tensortap VERSION 0.1.0 LANGUAGES C CXX)

option(TENSORTAP_DEVELOPER "Build the tests, examples and benchmarks" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(BUILD_SHARED_LIBS ON)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries are installed")
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
add_compile_options(-Wall -Wextra -fno-semantic-interposition)

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)

set(tensortap_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tensortap)

add_subdirectory(reductions)
add_subdirectory(collections)
add_subdirectory(trial)
add_subdirectory(hook)
add_subdirectory(analyzer)

configure_file(cmake/tensortap-config.cmake.in tensortap-config.cmake @ONLY)
write_basic_package_version_file(tensortap-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensortap-config.cmake
              ${PROJECT_BINARY_DIR}/tensortap-config-version.cmake
        DESTINATION ${tensortap_package_dir})
install(EXPORT tensortap-core NAMESPACE tensortap:: DESTINATION ${tensortap_package_dir})

if(TENSORTAP_DEVELOPER)
  enable_testing()
  add_subdirectory(tests)
  if(Torch_FOUND)
    add_subdirectory(examples)
    add_subdirectory(benchmarks)
  endif()
endif()
