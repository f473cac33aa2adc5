cmake_minimum_required(VERSION 3.22)
project(dtrain VERSION 0.1.0 LANGUAGES C DESCRIPTION "Data-parallel neural-net trainer in C and CUDA")

option(DTRAIN_CUDA "Build the CUDA and NCCL modules where a toolkit is found" ON)
option(DTRAIN_WERROR "Treat warnings as errors" OFF)
option(DTRAIN_SANITIZE "Build the host code with ASan and UBSan" OFF)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(CTest)
include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Protobuf.cmake)

# One library a folder. Each links the ones below it, as includes point.
function(dtrain_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCEPT" "FOLDERS;LINKS")
  list(TRANSFORM arg_FOLDERS APPEND "/*.c")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  if(arg_EXCEPT) # subfolders that are built apart
    list(FILTER sources EXCLUDE REGEX ${arg_EXCEPT})
  endif()
  if(sources)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${arg_LINKS})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${arg_LINKS})
  endif()
endfunction()

dtrain_library(dt_base FOLDERS base LINKS Threads::Threads ${CMAKE_DL_LIBS} m)
dtrain_library(dt_kernels FOLDERS kernels LINKS dt_base PkgConfig::OPENBLAS OpenMP::OpenMP_C)
dtrain_library(dt_net FOLDERS src/net LINKS dt_kernels)
dtrain_library(dt_model_formats FOLDERS src/formats/encoding src/formats/model LINKS dt_base PkgConfig::JANSSON PkgConfig::XXHASH)
dtrain_library(dt_model FOLDERS src/model LINKS dt_net dt_model_formats)
# Inference needs nothing below this line.
dtrain_library(dt_comm FOLDERS comm EXCEPT /comm/nccl/ LINKS dt_kernels MPI::MPI_C PkgConfig::XXHASH)
dtrain_library(dt_formats FOLDERS src/formats EXCEPT "/formats/(encoding|model|arrays/hdf5)/"
               LINKS dt_model_formats PkgConfig::ZLIB PkgConfig::ZIP PkgConfig::PNG PkgConfig::JPEG PkgConfig::SNDFILE PkgConfig::MPG123)
dtrain_library(dt_weights FOLDERS src/weights LINKS dt_model dt_formats)
dtrain_library(dt_audio FOLDERS src/audio LINKS dt_formats dt_kernels PkgConfig::SOXR)
dtrain_library(dt_data FOLDERS src/data LINKS dt_audio dt_comm)
dtrain_library(dt_enhance FOLDERS src/enhance LINKS dt_model dt_audio)
dtrain_library(dt_eval FOLDERS src/eval LINKS dt_model dt_data)
dtrain_library(dt_tasks FOLDERS src/tasks LINKS dt_eval)
dtrain_library(dt_train FOLDERS src/train LINKS dt_eval dt_protobuf)
dtrain_library(dt_config FOLDERS src/config LINKS dt_tasks dt_train)
dtrain_library(dt_report FOLDERS src/report LINKS dt_config)

# Loops with a select or a square root vectorise only with these. Unlike -ffast-math, they change no result.
target_compile_options(dt_kernels PRIVATE -fno-trapping-math -fno-math-errno)
# A file decodes to the same values on a processor that could fuse a multiplication with an addition.
target_compile_options(dt_formats PRIVATE -ffp-contract=off)

file(RELATIVE_PATH module_folder ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/dtrain)
target_compile_definitions(dt_base PRIVATE DTRAIN_MODULE_FOLDER="${module_folder}")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME cuda)
include(cmake/Cuda.cmake)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
include(cmake/Hdf5.cmake)
include(cmake/Program.cmake)
include(cmake/Install.cmake)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
