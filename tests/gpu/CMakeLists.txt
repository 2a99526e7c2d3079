# The GPU bundle builds this project, against the host's own PyTorch.
cmake_minimum_required(VERSION 3.25)
project(gpu_check C CXX)

add_subdirectory(../.. tensortap EXCLUDE_FROM_ALL)
find_package(Torch REQUIRED)

add_executable(gpu_check check.cpp)
target_link_libraries(gpu_check PRIVATE tensortap::torch ${TORCH_LIBRARIES})
