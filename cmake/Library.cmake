# libdtrain, and how pkg-config and CMake find it once it is installed.
include(CMakePackageConfigHelpers)
set(library ${PROJECT_SOURCE_DIR}/src/library)
file(GLOB library_sources CONFIGURE_DEPENDS ${library}/*.c)
add_library(libdtrain SHARED ${library_sources})
# The soname changes only if a call of dtrain.h does.
set_target_properties(libdtrain PROPERTIES OUTPUT_NAME dtrain EXPORT_NAME dtrain VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${library}/exports.map INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_definitions(libdtrain PRIVATE DTRAIN_VERSION="${PROJECT_VERSION}")
target_include_directories(libdtrain INTERFACE $<BUILD_INTERFACE:${library}> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# It takes the program's own archives, but not what those link. So code that needs OpenMP or BLAS fails to link.
set(library_parts dt_channel dt_spectra dt_model dt_net dt_model_formats dt_kernels dt_base)
set(library_needs PkgConfig::JANSSON PkgConfig::XXHASH Threads::Threads m)
add_dependencies(libdtrain ${library_parts})
list(TRANSFORM library_parts REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
target_link_libraries(libdtrain PRIVATE ${archives} ${library_needs})
target_link_options(libdtrain PRIVATE LINKER:--version-script=${library}/exports.map LINKER:--no-undefined)
add_dependencies(dtrain libdtrain) # examples/load_model.py works wherever the program was built

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/dtrain)
install(TARGETS libdtrain EXPORT dtrain-targets)
install(FILES ${library}/dtrain.h ${library}/dtrain.f90 TYPE INCLUDE)
install(EXPORT dtrain-targets NAMESPACE dtrain:: DESTINATION ${package})
configure_package_config_file(cmake/dtrain-config.cmake.in package/dtrain-config.cmake INSTALL_DESTINATION ${package}
                              PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(package/dtrain-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/dtrain-config.cmake ${PROJECT_BINARY_DIR}/package/dtrain-config-version.cmake
        DESTINATION ${package})

file(RELATIVE_PATH library_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/dtrain.pc.in package/dtrain.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/dtrain.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
