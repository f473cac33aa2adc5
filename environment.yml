# All that building and running dtrain takes, without root. docs/install.md has the commands, and how to add CUDA.
name: dtrain
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - c-compiler
  - cxx-compiler # for nvcc
  - cmake >=3.22
  - make
  - pkg-config
  - openmpi 5.*
  - openblas
  - jansson
  - zlib
  - xxhash
  - libzip
  - hdf5 # optional
  - libpng
  - libjpeg-turbo
  - libsndfile
  - mpg123
  - soxr
  - protobuf-c
  - cmocka
  - python # for the tests alone
