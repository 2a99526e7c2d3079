set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(bench_native SHARED EXCLUDE_FROM_ALL codec_calls.cpp plain_read.cpp)
target_include_directories(bench_native PRIVATE .)
target_link_libraries(bench_native PRIVATE tensortap::trial tensortap_highway tensortap_zstd)

foreach(program kernels libtorch_steps make_trial)
  add_executable(bench_${program} EXCLUDE_FROM_ALL ${program}.cpp)
  target_link_libraries(bench_${program} PRIVATE tensortap::hook fmt::fmt)
endforeach()
target_link_libraries(bench_kernels PRIVATE bench_native tensortap::torch)
target_link_libraries(bench_libtorch_steps PRIVATE bench_native tensortap::torch)
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/hook/src)
add_custom_target(benchmarks DEPENDS bench_kernels bench_libtorch_steps bench_make_trial)
