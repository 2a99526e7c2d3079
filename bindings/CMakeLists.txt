file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE tensortap::analyzer tensortap::hook ${tensortap_fmt})

# The build tree gets an importable package: the module and its stub, among links to the sources.
set(package ${PROJECT_BINARY_DIR}/python/tensortap)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
nanobind_add_stub(python_stub MODULE _core OUTPUT ${package}/_core.pyi INCLUDE_PRIVATE
  PYTHON_PATH ${package} DEPENDS _core)

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensortap
     tensortap/[!_]* tensortap/*.py)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensortap/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensortap COMPONENT wheel)
  install(FILES ${package}/_core.pyi DESTINATION tensortap COMPONENT wheel)
endif()
