# The oldest PyTorch that tensortap supports. Its Python is that of environment.yml, so that both
# can import the same build.
name: tensortap-oldest-pytorch
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch=2.5.*=cpu_generic*
  - numpy
  - pytest
