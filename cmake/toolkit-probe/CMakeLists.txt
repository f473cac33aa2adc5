# What the CUDA module asks of a toolkit, in a project of its own, which may fail. See ../Toolkit.cmake.
cmake_minimum_required(VERSION 3.22)
project(probe LANGUAGES C CUDA)
find_package(CUDAToolkit REQUIRED)
add_library(probe MODULE probe.cu)
set_target_properties(probe PROPERTIES CUDA_STANDARD 17)
target_link_libraries(probe PRIVATE CUDA::cublasLt)
