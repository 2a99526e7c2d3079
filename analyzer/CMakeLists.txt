file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
include(src/report/embed_page.cmake)
tensortap_library(analyzer
  SOURCES ${sources} ${page_source}
  PUBLIC tensortap::trial
  PRIVATE nlohmann_json::nlohmann_json)

file(GLOB commands CONFIGURE_DEPENDS cli/*.cpp)
add_executable(trial-analyze ${commands})
target_link_libraries(trial-analyze PRIVATE
  tensortap::analyzer CLI11::CLI11 ${tensortap_fmt} nlohmann_json::nlohmann_json)
if(SKBUILD)
  install(TARGETS trial-analyze DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
else()
  install(TARGETS trial-analyze)
endif()
