# The cuDNN module. Without it, every convolution runs on dtrain's own kernels. Set CUDNN_ROOT where cuDNN is in an
# unusual place.
if(NOT EXISTS "${CUDNN_INCLUDE_DIR}/cudnn_graph.h" OR NOT EXISTS "${CUDNN_LIBRARY}")
  unset(CUDNN_INCLUDE_DIR CACHE) # gone since this folder was last used
  unset(CUDNN_LIBRARY CACHE)
endif()
set(cudnn_hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} $ENV{CUDNN_HOME} ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${cudnn_hints} PATH_SUFFIXES include) # new in cuDNN 9
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${cudnn_hints} PATH_SUFFIXES lib lib64)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "Convolutions will run on dtrain's own kernels alone, because cuDNN 9 or later was not found.")
  file(REMOVE ${PROJECT_BINARY_DIR}/libdtrain-cudnn.so)
  return()
endif()

add_library(dtrain-cudnn MODULE kernels/cuda/cudnn/module.c)
target_include_directories(dtrain-cudnn SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(dtrain-cudnn PRIVATE ${CUDNN_LIBRARY})
target_compile_options(dtrain-cudnn PRIVATE -Wno-deprecated-declarations) # attributes that cuDNN 9.0 requires
set_target_properties(dtrain-cudnn PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(modules dtrain-cudnn)
install(TARGETS dtrain-cudnn LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/dtrain)
