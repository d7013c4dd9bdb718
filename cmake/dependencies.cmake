# Every dependency is a system package; scripts/install-packages lists them.

if(GYRE_BUILD_LIBRARY)
  find_package(OpenCV REQUIRED COMPONENTS core imgproc)
endif()
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy 1.0.3 REQUIRED)
find_package(Protobuf REQUIRED)

find_file(GYRE_ONNX_SCHEMA onnx/onnx.proto REQUIRED DOC "ONNX's schema, from libonnx-dev")
