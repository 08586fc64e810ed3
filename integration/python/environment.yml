# What builds the wheel, beside the toolchain. `./dev wheel` puts in the Python that is asked for.
name: tandem-wheel
channels:
  - conda-forge
dependencies:
  - python=3.11
  - nanobind=2
  - pyelftools
  - tomli
  - wheel
