# dt_protobuf: the code that protobuf-c makes of every .proto file. src/a/b.proto gives <src/a/b.pb-c.h>.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(dt_protobuf STATIC)
target_include_directories(dt_protobuf SYSTEM PUBLIC ${generated})
target_link_libraries(dt_protobuf PUBLIC PkgConfig::PROTOBUF)

file(GLOB_RECURSE schemas CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.proto)
foreach(schema ${schemas})
  string(REGEX REPLACE "proto$" "pb-c" stem ${generated}/${schema})
  add_custom_command(OUTPUT ${stem}.c ${stem}.h COMMAND ${PROTOC} --c_out=${generated} ${schema}
                     DEPENDS ${schema} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
  target_sources(dt_protobuf PRIVATE ${stem}.c)
endforeach()
