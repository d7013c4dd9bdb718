# These tests run the built samples, and make and inspect pictures.
if(TARGET gyre_generate)
  add_dependencies(${program} gyre_generate gyre_read gyre_detect gyre_track gyre_train)
endif()
find_package(nlohmann_json REQUIRED)
find_package(OpenCV REQUIRED COMPONENTS imgproc imgcodecs)
target_link_libraries(${program} PRIVATE nlohmann_json::nlohmann_json opencv_imgproc opencv_imgcodecs)
