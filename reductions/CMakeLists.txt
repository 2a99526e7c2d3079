tensortap_library(reductions
  SOURCES src/compute_stats.cpp src/copy_elements.cpp src/dtype.cpp src/error.cpp src/kernels.cpp
          src/gpu/launch.cpp src/histogram.cpp src/stats.cpp src/tensor_view.cpp src/wide_kernels.cpp
  PRIVATE tensortap_highway Threads::Threads)

# Nothing reads floating-point exception flags or errno, and heeding them keeps loops scalar.
set_source_files_properties(src/kernels.cpp src/wide_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;-fno-math-errno")

if(CMAKE_CUDA_COMPILER)
  target_sources(tensortap_reductions PRIVATE src/gpu/cuda.cu)
  target_compile_options(tensortap_reductions PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  set_target_properties(tensortap_reductions PROPERTIES
    CUDA_ARCHITECTURES "${TENSORTAP_CUDA_ARCHITECTURES}" CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
else()
  target_sources(tensortap_reductions PRIVATE src/gpu/no_cuda.cpp)
endif()
