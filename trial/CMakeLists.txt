file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
tensortap_library(trial
  SOURCES ${sources}
  PUBLIC tensortap::collections
  PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json tensortap_highway tensortap_xxhash tensortap_zstd
          Threads::Threads)
