# A libFuzzer program for each parser. They need the build of `./dev fuzz`.
find_package(ZLIB REQUIRED)
add_custom_target(fuzzers)

function(tensortap_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  add_dependencies(fuzzers fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

tensortap_fuzzer(assertions tensortap::analyzer)
tensortap_fuzzer(config tensortap::collections)
tensortap_fuzzer(journal tensortap::trial tensortap_xxhash)
tensortap_fuzzer(idx ZLIB::ZLIB fmt::fmt)
set(mnist ${PROJECT_SOURCE_DIR}/examples/mnist)
target_sources(fuzz_idx PRIVATE ${mnist}/digits.cpp)
target_include_directories(fuzz_idx PRIVATE ${mnist})
target_compile_definitions(fuzz_idx PRIVATE SAMPLE_DIGITS="")
