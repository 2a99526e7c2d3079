tensortap_library(trial
  SOURCES src/attempt.cpp src/attempt_folder.cpp src/attempt_writer.cpp src/byte_planes.cpp
          src/catalog.cpp src/chunk_grid.cpp src/codec.cpp src/disk_budget.cpp src/file.cpp
          src/file_checksum.cpp src/gaps.cpp src/hdf5.cpp src/hdf5_input.cpp src/hdf5_output.cpp
          src/hdf5_sink.cpp src/hdf5_types.cpp src/history.cpp src/journal.cpp src/layout.cpp
          src/pieces.cpp src/record_loader.cpp src/repeats.cpp src/segment.cpp
          src/segment_writer.cpp src/step_reader.cpp src/stop_request.cpp src/tensor.cpp
          src/trial.cpp src/trial_data.cpp src/value_files.cpp src/verify.cpp src/well_formed.cpp
          src/worker_log.cpp src/writer.cpp
  PUBLIC tensortap::collections
  PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json tensortap_highway tensortap_xxhash tensortap_zstd
          Threads::Threads)
