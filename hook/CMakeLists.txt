file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
tensortap_library(hook
  SOURCES ${sources}
  PUBLIC tensortap::trial
  PRIVATE Threads::Threads)

if(Torch_FOUND)
  add_subdirectory(torch)
endif()
