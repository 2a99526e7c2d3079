# A user's project, built against the installed package.
cmake_minimum_required(VERSION 3.25)
project(outside CXX)
find_package(tensortap 0.1 REQUIRED)

add_executable(every_dtype every_dtype.cpp)
target_link_libraries(every_dtype PRIVATE tensortap::hook tensortap::trial tensortap::analyzer)

if(TARGET tensortap::torch)
  add_executable(train train.cpp)
  target_link_libraries(train PRIVATE tensortap::torch)
endif()
