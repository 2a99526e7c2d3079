set(TENSORTAP_SANITIZE "" CACHE STRING "What to pass to clang's -fsanitize=, such as address,undefined")

if(TENSORTAP_SANITIZE)
  add_compile_options(-g1 -fsanitize=${TENSORTAP_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TENSORTAP_SANITIZE})
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  # For the sake of time, only the kernels are optimized: for this CPU, and without a fuzzer's probes.
  set(kernels $<STREQUAL:$<TARGET_PROPERTY:NAME>,tensortap_reductions>)
  add_compile_options(-march=native $<${kernels}:-O1> $<${kernels}:-fno-sanitize=fuzzer-no-link>)
  add_compile_definitions(HWY_COMPILE_ONLY_STATIC)
endif()
