tensortap_library(hook
  SOURCES src/buffer_pool.cpp src/chunk.cpp src/hook.cpp src/hook_state.cpp src/hook_tensors.cpp src/implicit_steps.cpp
          src/layer_ids.cpp src/loss_scale.cpp src/naming.cpp
          src/number.cpp src/pending_step.cpp src/pipeline.cpp src/recorder.cpp
  PUBLIC tensortap::trial
  PRIVATE Threads::Threads)

if(Torch_FOUND)
  add_subdirectory(torch)
endif()
