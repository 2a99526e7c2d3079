tensortap_library(collections
  SOURCES src/capture_plan.cpp src/collection.cpp src/hook_config.cpp src/json_config.cpp
          src/json_values.cpp src/launcher.cpp src/pattern.cpp src/reduction_config.cpp src/role.cpp
          src/save_config.cpp
  PUBLIC tensortap::reductions
  PRIVATE nlohmann_json::nlohmann_json tensortap_pcre2)
