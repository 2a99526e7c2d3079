tensortap_library(torch
  SOURCES src/backward.cpp src/forward_tracer.cpp src/model_index.cpp src/operator_watch.cpp
          src/optimizers.cpp src/step_events.cpp src/tensors.cpp src/torch_hook.cpp
  PUBLIC tensortap::hook torch)

# One translation unit, because LibTorch's headers take 20 s in each.
set_target_properties(tensortap_torch PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# at::RecordFunction's layout depends on NDEBUG, so this must match LibTorch's own release build.
target_compile_definitions(tensortap_torch PRIVATE NDEBUG)

install(EXPORT tensortap-torch NAMESPACE tensortap:: DESTINATION ${tensortap_package_dir})

if(TARGET c10_cuda)
  target_link_libraries(tensortap_torch PRIVATE c10_cuda)
endif()
