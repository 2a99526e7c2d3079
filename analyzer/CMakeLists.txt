tensortap_library(analyzer
  SOURCES src/analysis.cpp src/fact_finder.cpp src/rule_choice.cpp src/rules/all_zero.cpp
          src/rules/exploding_tensor.cpp src/rules/loss_not_decreasing.cpp src/rules/selection.cpp
          src/rules/streaks.cpp src/rules/unchanged_tensor.cpp src/rules/vanishing_gradient.cpp
  PUBLIC tensortap::trial)

add_executable(trial-analyze
  cli/diagnose.cpp cli/list.cpp cli/main.cpp cli/output.cpp cli/rules.cpp cli/show.cpp)
target_link_libraries(trial-analyze PRIVATE
  tensortap::analyzer CLI11::CLI11 ${tensortap_fmt} nlohmann_json::nlohmann_json)
if(SKBUILD)
  install(TARGETS trial-analyze DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
else()
  install(TARGETS trial-analyze)
endif()
