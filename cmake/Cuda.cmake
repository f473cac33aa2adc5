# The CUDA module, built where a toolkit can. dtrain opens it at run time and links no CUDA library itself.
include(cmake/Toolkit.cmake)
add_custom_target(modules) # every module that this build has

if(DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "GPU architectures")
endif()
# Machine code for Turing, Ampere, Ada and Hopper, and for Blackwell where the toolkit knows it. Other GPUs compile the
# PTX when they first start.
set(default_architectures 75-real 80-real 90)
set(CMAKE_CUDA_ARCHITECTURES "${default_architectures}" CACHE STRING "GPU architectures")

if(DTRAIN_CUDA)
  dtrain_choose_toolkit("${CMAKE_CUDA_ARCHITECTURES}")
else()
  set(targeted "")
  set(problem "DTRAIN_CUDA is off in ${PROJECT_BINARY_DIR}: configure it with -DDTRAIN_CUDA=ON")
endif()
# launch/setup.sh reads these.
set(DTRAIN_CUDA_TARGETS "${targeted}" CACHE INTERNAL "The architectures that the CUDA module is built for")
set(DTRAIN_CUDA_PROBLEM "${problem}" CACHE INTERNAL "Why any that were asked for are left out")
if(NOT targeted)
  if(DTRAIN_CUDA)
    message(NOTICE "dtrain will run on the CPU, because ${problem}.")
  endif()
  # Else the new program would load those of an earlier build.
  file(REMOVE ${PROJECT_BINARY_DIR}/libdtrain-cuda.so ${PROJECT_BINARY_DIR}/libdtrain-cudnn.so
       ${PROJECT_BINARY_DIR}/libdtrain-nccl.so)
  return()
elseif(problem)
  message(NOTICE "dtrain will not run on every GPU, because ${problem}.")
endif()

set(CMAKE_CUDA_ARCHITECTURES ${targeted})
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if(architectures STREQUAL default_architectures AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100-real 120-real)
endif()
# Hopper's warpgroup products exist only in sm_90a, which runs wherever sm_90 does.
if(architectures STREQUAL "native" AND CMAKE_CUDA_ARCHITECTURES_NATIVE)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
endif()
list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
list(TRANSFORM architectures REPLACE "^90(-real|a)$" "90a-real")

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
add_library(dtrain-cuda MODULE ${cuda_sources})
set_target_properties(dtrain-cuda PROPERTIES
  CUDA_ARCHITECTURES "${architectures}"
  CUDA_STANDARD 17
  CUDA_VISIBILITY_PRESET hidden
  INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(dtrain-cuda PRIVATE CUDA::cublasLt ${CMAKE_DL_LIBS})
target_compile_options(dtrain-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--ftz=true;-Xcompiler=-Wall,-Wextra,-Werror=switch,-Wno-missing-field-initializers>")
if(DTRAIN_WERROR)
  target_compile_options(dtrain-cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()
add_dependencies(modules dtrain-cuda)
install(TARGETS dtrain-cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/dtrain)

include(cmake/Nccl.cmake)
include(cmake/Cudnn.cmake)

# Benchmarks, built on request: docs/performance.md. They load the modules, which call back into them.
foreach(name one_of_many convolutions)
  add_executable(${name} EXCLUDE_FROM_ALL bench/${name}.cu)
  set_target_properties(${name} PROPERTIES CUDA_STANDARD 17)
  target_link_libraries(${name} PRIVATE dt_net)
  target_link_options(${name} PRIVATE LINKER:--undefined=placement_pack)
endforeach()
