# What the benchmarks compare with. smdebug needs NumPy 1 and protobuf 3.20, hence a second
# environment. PyTorch 2.13 is the newest that conda-forge builds for a Python that has NumPy 1.
name: tensortap-peers
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.13.*=cpu*
  - numpy=1.26
  - h5py
  - pandas  # smdebug imports these three without saying so.
  - psutil
  - requests
  - pip
  - pip:
      - protobuf==3.20.3
      - setuptools<80
      - smdebug
      - tensorboard==2.18.0
      - zipnn
