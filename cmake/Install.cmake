# What `cmake --install` copies, and the packages that `cpack` makes of it.

# The man page and the completion come from the program's own tables.
function(dtrain_help_file style path)
  add_custom_command(OUTPUT ${path} COMMAND dtrain --help=${style} > ${path} DEPENDS dtrain VERBATIM)
endfunction()
set(man_page ${PROJECT_BINARY_DIR}/dtrain.1)
set(completion ${PROJECT_BINARY_DIR}/dtrain.bash)
dtrain_help_file(man ${man_page})
dtrain_help_file(bash ${completion})
add_custom_target(manual ALL DEPENDS ${man_page} ${completion})

# Libraries from conda or from a site's modules are then found without LD_LIBRARY_PATH.
set_target_properties(dtrain PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS dtrain)
install(FILES ${PROJECT_BINARY_DIR}/BPtrain TYPE BIN)
install(FILES ${man_page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
foreach(name dtrain BPtrain)
  install(FILES ${completion} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME ${name})
endforeach()
# The quick start builds from the source, so it stays there.
install(DIRECTORY examples launch DESTINATION ${CMAKE_INSTALL_DATADIR}/dtrain USE_SOURCE_PERMISSIONS
        REGEX "/(quickstart|setup\\.sh|__pycache__)$" EXCLUDE)
install(DIRECTORY docs TYPE DOC)
install(FILES README.md CONTRIBUTING.md LICENSE TYPE DOC)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The dtrain project")
set(CPACK_PACKAGE_FILE_NAME dtrain-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION "Trains dense and convolutional nets on any number of ranks, with the same result.")
set(CPACK_STRIP_FILES ON)
# The CUDA modules are a package of their own, so that dtrain itself depends on no CUDA library.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME dtrain)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS dataset-fashion-mnist)
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "dtrain (= ${PROJECT_VERSION})")
# A toolkit is as often unpacked by hand as installed from packages.
set(CPACK_DEBIAN_CUDA_PACKAGE_SHLIBDEPS OFF)
include(CPack)
