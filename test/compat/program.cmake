# cv::dnn is the peer here, and is linked nowhere else.
find_package(OpenCV REQUIRED COMPONENTS dnn imgcodecs imgproc)
target_link_libraries(${program} PRIVATE opencv_dnn opencv_imgcodecs opencv_imgproc)

# Each program of tutorials/ is built for both libraries, as C++17.
foreach(name classify detect)
  foreach(library gyre opencv)
    set(tutorial tutorial_${name}_${library})
    add_executable(${tutorial} ${CMAKE_CURRENT_LIST_DIR}/tutorials/${name}.cpp)
    target_compile_features(${tutorial} PRIVATE cxx_std_17)
    target_compile_options(${tutorial} PRIVATE -O0)
    target_link_libraries(${tutorial} PRIVATE opencv_imgcodecs)
    if(GYRE_SANITIZE)
      target_link_options(${tutorial} PRIVATE -fsanitize=${GYRE_SANITIZE})
    endif()
    add_dependencies(${program} ${tutorial})
  endforeach()
  target_compile_definitions(tutorial_${name}_gyre PRIVATE WITH_GYRE)
  target_link_libraries(tutorial_${name}_gyre PRIVATE gyre::gyre)
  target_link_libraries(tutorial_${name}_opencv PRIVATE opencv_dnn)
endforeach()
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " tutorials_emulator)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/tutorials_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "GYRE_TUTORIALS_DIR=\"${CMAKE_CURRENT_BINARY_DIR}\";GYRE_EMULATOR=\"${tutorials_emulator}\"")

# It may come with another version of the shared protobuf library, and two of those abort a process. So this program
# takes gyre's from the archive, where there is one, and hides it.
get_target_property(protobuf_library protobuf::libprotobuf-lite LOCATION)
cmake_path(GET protobuf_library PARENT_PATH protobuf_folder)
if(EXISTS ${protobuf_folder}/libprotobuf-lite.a)
  target_link_libraries(${program} PRIVATE ${protobuf_folder}/libprotobuf-lite.a)
  target_link_options(${program} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,libprotobuf-lite.a)
endif()
