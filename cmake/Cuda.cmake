# The CUDA module, built where a toolkit is found. dtrain opens it at run time and links no CUDA library itself.
if(NOT DTRAIN_CUDA)
  return()
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA compiler found: dtrain will run on the CPU")
  return()
endif()

if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  set(architectures_given TRUE)
endif()
if(NOT architectures_given)
  # Machine code for Turing, Ampere, Ada and Hopper. Later GPUs compile the PTX when they first start.
  set(CMAKE_CUDA_ARCHITECTURES "75-real;80-real;90" CACHE STRING "GPU architectures")
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.2)
  message(WARNING "CUDA ${CMAKE_CUDA_COMPILER_VERSION} is older than 12.2: dtrain will run on the CPU")
  return()
endif()
find_package(CUDAToolkit REQUIRED)

# Hopper's warpgroup products exist only in sm_90a, which runs wherever sm_90 does.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "native" AND CMAKE_CUDA_ARCHITECTURES_NATIVE)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
endif()
list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
list(TRANSFORM architectures REPLACE "^90(-real|a)$" "90a-real")

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
add_library(dtrain-cuda MODULE ${cuda_sources} kernels/placement.c)
set_target_properties(dtrain-cuda PROPERTIES
  CUDA_ARCHITECTURES "${architectures}"
  CUDA_STANDARD 17
  CUDA_VISIBILITY_PRESET hidden
  INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(dtrain-cuda PRIVATE CUDA::cublasLt ${CMAKE_DL_LIBS})
target_compile_options(dtrain-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--ftz=true;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
if(DTRAIN_WERROR)
  target_compile_options(dtrain-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()
install(TARGETS dtrain-cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/dtrain)

include(cmake/Nccl.cmake OPTIONAL)
