# The oldest PyTorch that tensortap supports. It can compile only on Python 3.12 or older, and the
# build's module serves Python 3.12 and later.
name: tensortap-oldest-pytorch
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch=2.5.*=cpu_generic*
  - numpy
  - pytest
