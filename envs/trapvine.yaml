# What the jobs import. The workflow lends them trapvine itself.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - jinja2>=3.1
      - matplotlib>=3.9
      - mlxtend>=0.23
      - numpy>=2
      - onnx>=1.17
      - onnx2pytorch>=0.6
      - onnxruntime>=1.20
      - pandas>=2.2
      - pillow>=11
      - pyarrow>=17
      - pydantic>=2.9
      - pyvinecopulib>=1.0.1
      - pyyaml>=6
      - safetensors>=0.5
      - scikit-learn>=1.5
      - scipy>=1.15
      - simplejpeg>=1.8
      - torch>=2.9
      - torchattacks==3.3.0
      - torchvision>=0.24
      - tqdm>=4.66
      - transformers>=5
      - timm>=1.0.20
