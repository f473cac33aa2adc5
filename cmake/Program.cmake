# The program, its BPtrain link, and what --version says.
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(dtrain ${cli_sources})
target_link_libraries(dtrain PRIVATE dt_report dt_weights dt_onnx dt_enhance)
file(CREATE_LINK dtrain ${PROJECT_BINARY_DIR}/BPtrain SYMBOLIC)

string(REGEX MATCH "^[^,\n]*" mpi "${MPI_C_LIBRARY_VERSION_STRING}")
if(NOT mpi MATCHES "MPI")
  set(mpi "MPI ${MPI_C_VERSION}")
endif()
set(cuda "no CUDA")
if(TARGET dtrain-cuda)
  set(cuda "CUDA ${CUDAToolkit_VERSION}")
endif()
if(TARGET dtrain-nccl)
  string(APPEND cuda ", NCCL ${NCCL_VERSION}")
endif()
set(hdf5 "no HDF5")
if(TARGET dtrain-hdf5)
  set(hdf5 "HDF5 ${HDF5_VERSION}")
  add_dependencies(dtrain dtrain-hdf5)
endif()
string(JOIN ", " libraries ${cuda} ${mpi} ${hdf5} "OpenBLAS ${OPENBLAS_VERSION}" "Jansson ${JANSSON_VERSION}"
       "zlib ${ZLIB_VERSION}" "xxHash ${XXHASH_VERSION}" "libzip ${ZIP_VERSION}" "libpng ${PNG_VERSION}"
       "libjpeg-turbo ${JPEG_VERSION}" "libsndfile ${SNDFILE_VERSION}"
       "mpg123 ${MPG123_VERSION}" "soxr ${SOXR_VERSION}" "protobuf-c ${PROTOBUF_VERSION}")

set(version_header ${PROJECT_BINARY_DIR}/generated/version.h)
add_custom_target(version
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DHEADER=${version_header} -DVERSION=${PROJECT_VERSION}
          -DLIBRARIES=${libraries} -P ${CMAKE_CURRENT_LIST_DIR}/Version.cmake
  BYPRODUCTS ${version_header} VERBATIM)
add_dependencies(dtrain version)
target_include_directories(dtrain PRIVATE ${PROJECT_BINARY_DIR}/generated)
