name: tensortap
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx=14
  - cmake
  - ninja
  - patchelf
  - ccache
  # Libraries
  - cli11
  - fmt
  - hdf5=2.2
  - libhwy
  - libtorch=2.14.*=cpu*
  - nlohmann_json
  - pcre2
  - xxhash
  - zlib
  - zstd
  # Python
  - python=3.13
  - keras
  - nanobind
  - pytorch=2.14.*=cpu*
  - scikit-build-core
  - pip
  # Tests and the demo's digits
  - gmock
  - gtest
  - h5py
  - hdf5plugin
  - mlxtend
  - pytest
  # Linters
  - clang-22  # Brings the built-in headers that clang-tidy needs.
  - clang-format=22
  - clang-tools=22
  - mypy
  - ruff
  - pip:
      - accelerate
      - auditwheel
      - jax
      - lightning
      - tensorboard
      - transformers
