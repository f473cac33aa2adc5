# Run by e2e/test_library.py and e2e/test_streaming.py.
add_executable(library_host host.c)
target_link_libraries(library_host PRIVATE libdtrain Threads::Threads m)

add_executable(library_stream stream.c)
target_link_libraries(library_stream PRIVATE libdtrain m)

# The first under ThreadSanitizer, with the library's own sources. That test builds it.
if(NOT DTRAIN_SANITIZE)
  add_library(library_parts_tsan STATIC EXCLUDE_FROM_ALL)
  foreach(part ${library_parts})
    target_sources(library_parts_tsan PRIVATE $<FILTER:$<TARGET_PROPERTY:${part},SOURCES>,EXCLUDE,/module.c$>)
  endforeach()
  target_compile_options(library_parts_tsan PUBLIC -fsanitize=thread -O0 -g1 -w)
  target_include_directories(library_parts_tsan PRIVATE ${OPENBLAS_INCLUDE_DIRS})
  target_link_libraries(library_parts_tsan PUBLIC -fsanitize=thread ${library_needs})
  add_executable(library_host_tsan EXCLUDE_FROM_ALL host.c ${library_sources})
  target_compile_definitions(library_host_tsan PRIVATE DTRAIN_VERSION="${PROJECT_VERSION}")
  target_include_directories(library_host_tsan PRIVATE ${library})
  target_link_libraries(library_host_tsan PRIVATE library_parts_tsan)
endif()
