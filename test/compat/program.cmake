# cv::dnn is the peer here, and is linked nowhere else.
target_link_libraries(${program} PRIVATE opencv_dnn)

# It may come with another version of the shared protobuf library, and two of those abort a process. So this program
# takes gyre's from the archive, where there is one, and hides it.
get_target_property(protobuf_library protobuf::libprotobuf-lite LOCATION)
cmake_path(GET protobuf_library PARENT_PATH protobuf_folder)
if(EXISTS ${protobuf_folder}/libprotobuf-lite.a)
  target_link_libraries(${program} PRIVATE ${protobuf_folder}/libprotobuf-lite.a)
  target_link_options(${program} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,libprotobuf-lite.a)
endif()
