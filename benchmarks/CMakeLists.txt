add_library(plain_read SHARED EXCLUDE_FROM_ALL plain_read.cpp)
target_include_directories(plain_read PRIVATE .)
target_link_libraries(plain_read PRIVATE tensortap_highway)

add_executable(bench_core EXCLUDE_FROM_ALL core.cpp)
target_link_libraries(bench_core PRIVATE plain_read tensortap::torch fmt::fmt)
set_target_properties(bench_core PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_target(benchmarks DEPENDS bench_core)
