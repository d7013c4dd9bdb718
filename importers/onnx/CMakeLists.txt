# Programs often hold their own copy of ONNX's classes, so ours are generated into another package, for the lite
# runtime, which registers nothing by name.
file(READ ${GYRE_ONNX_SCHEMA} schema)
string(REGEX REPLACE "\npackage onnx;" "\npackage gyre_onnx;" schema "${schema}")
string(REGEX REPLACE "\noption optimize_for[^\n]*" "" schema "${schema}")
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(GENERATE OUTPUT ${generated}/gyre_onnx.proto CONTENT "${schema}\noption optimize_for = LITE_RUNTIME;\n")
add_custom_command(
  OUTPUT ${generated}/gyre_onnx.pb.cc ${generated}/gyre_onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=. gyre_onnx.proto
  DEPENDS ${generated}/gyre_onnx.proto
  WORKING_DIRECTORY ${generated})

gyre_add_module(importer OPTIMISE -O1 PRECOMPILE protobuf PUBLIC gyre_graph PRIVATE protobuf::libprotobuf-lite)
target_sources(gyre_importer PRIVATE ${generated}/gyre_onnx.pb.cc)
target_include_directories(gyre_importer SYSTEM PRIVATE ${generated})
set_source_files_properties(${generated}/gyre_onnx.pb.cc PROPERTIES COMPILE_OPTIONS -w)
