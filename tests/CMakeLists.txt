find_package(GTest REQUIRED)
add_custom_target(tests)

# One test program for each source folder.
function(tensortap_tests folder)
  string(REPLACE "/" "_" name "test_${folder}")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  add_dependencies(tests ${name})
  target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/reductions/src)
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # For the sake of compile time.
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

tensortap_tests(reductions tensortap::reductions tensortap_highway)
tensortap_tests(collections tensortap::collections)
tensortap_tests(trial tensortap::trial tensortap_highway tensortap_zstd)
tensortap_tests(hook tensortap::hook)
tensortap_tests(analyzer tensortap::analyzer tensortap::hook)
tensortap_tests(reliability tensortap::hook HDF5::HDF5 tensortap_xxhash ${CMAKE_DL_LIBS})
# It stands in for some of the C library's calls, to make them fail.
set_target_properties(test_reliability PROPERTIES ENABLE_EXPORTS ON)
if(NOT TENSORTAP_SANITIZE)
  set_tests_properties(test_reliability PROPERTIES RUN_SERIAL ON)  # One of its promises is a time.
endif()
if(TENSORTAP_SANITIZE MATCHES fuzzer)
  add_subdirectory(fuzz)
endif()
if(Torch_FOUND)
  tensortap_tests(hook/torch tensortap::analyzer tensortap::torch)
  set_target_properties(test_hook_torch PROPERTIES UNITY_BUILD ON)
endif()

# A LibTorch program that the Python tests run.
function(tensortap_test_program name source)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  add_dependencies(tests ${name})
  target_link_libraries(${name} PRIVATE tensortap::torch)
  target_compile_options(${name} PRIVATE -O0)
endfunction()

if(Torch_FOUND)
  tensortap_test_program(gpu_check gpu/check.cpp)
  tensortap_test_program(adapter_loops adapters/loops.cpp)
endif()
