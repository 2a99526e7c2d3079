# Declares the library of the current folder as tensortap::NAME, with its headers in include/.
function(tensortap_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  set(target tensortap_${name})
  add_library(${target} ${arg_SOURCES})
  add_library(tensortap::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
    PRIVATE src)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE} ${tensortap_fmt})

  # The adapter is exported apart, so that the rest can be used without LibTorch.
  set(export tensortap-core)
  if(name STREQUAL "torch")
    set(export tensortap-torch)
  endif()
  install(TARGETS ${target} EXPORT ${export})
  install(DIRECTORY include/ TYPE INCLUDE)
endfunction()
