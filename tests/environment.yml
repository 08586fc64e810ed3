# The oracle (PyTorch) and the peers, the end-to-end test runner and the linters.
name: tandem-python
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - onnx=1.22
  - timm=1
  - transformers=5
  - safetensors
  - gperftools
  - huggingface_hub
  - scikit-image
  - pytest
  - hypothesis
  - openmpi=5
  - clang-tools=22
  - ruff
  - mypy
  - shellcheck
  - biome=2.4
  - pip
  - pip:
      - expecttest==0.*
      - onnxruntime==1.*
      - onnxscript==0.*
      - openvino==2026.*
      - playwright==1.*
