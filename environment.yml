# The toolchain and libraries that build Tandem. PyTorch lives apart, in tests/environment.yml.
name: tandem
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=14
  - cmake>=3.28
  - ninja
  - ccache
  - mold
  - patchelf
  - xz
  - mlir=21.1.8
  - llvmdev=21.1.8
  - libxml2-devel
  - zstd
  - onednn=3.13.4=omp*
  - libhwy=1
  - flatbuffers=25
  - dlpack=1
  - cli11=2
  - nlohmann_json=3.12
  - fmt=12
  - indicators=2.3
  - libjpeg-turbo=3
  - libpng=1.6
  - leptonica=1.87
  - libharu=2.4
  - libonnx=1.22
  - zlib=1.3
  - valgrind=3
  - plotly=6
  - ucc=1.8
  - libboost-headers=1
  - gtest=1.17
  - gmock=1.17
  - rapidcheck
