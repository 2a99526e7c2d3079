find_package(GTest REQUIRED)
add_custom_target(tests)

# One test program for each source folder.
function(tensortap_tests folder)
  string(REPLACE "/" "_" name "test_${folder}")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} EXCLUDE_FROM_ALL ${sources})
  add_dependencies(tests ${name})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)  # For the sake of compile time.
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

tensortap_tests(reductions tensortap::reductions tensortap_highway)
tensortap_tests(collections tensortap::collections)
