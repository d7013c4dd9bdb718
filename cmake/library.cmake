# The libraries that users link: gyre::gyre, which is shared, and gyre::gyre_static.

get_property(gyre_modules GLOBAL PROPERTY GYRE_MODULES)
list(APPEND gyre_modules gyre_cuda4dnn)
list(TRANSFORM gyre_modules REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE gyre_objects)
set(gyre_public_headers ${PROJECT_SOURCE_DIR}/modules/core/include ${PROJECT_SOURCE_DIR}/modules/inference/include
  ${PROJECT_SOURCE_DIR}/modules/dnn/include)
list(APPEND gyre_public_headers ${PROJECT_BINARY_DIR}/generated)

# OpenCV 5 has moved the geometry of boxes and contours out of imgproc.
set(gyre_private_opencv opencv_imgproc)
if(TARGET opencv_geometry)
  list(APPEND gyre_private_opencv opencv_geometry)
endif()

function(gyre_add_library target kind)
  add_library(${target} ${kind} ${gyre_objects})
  add_library(gyre::${target} ALIAS ${target})
  target_compile_features(${target} INTERFACE cxx_std_17)
  target_include_directories(${target} INTERFACE
    "$<BUILD_INTERFACE:${gyre_public_headers}>" $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PUBLIC opencv_core
    PRIVATE ${gyre_private_opencv} protobuf::libprotobuf-lite fmt::fmt hwy::hwy Threads::Threads)
  if(GYRE_HAS_CUDA)
    target_link_libraries(${target} PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  endif()
  set_target_properties(${target} PROPERTIES OUTPUT_NAME gyre LINKER_LANGUAGE CXX)
endfunction()

# Once installed, the library and the programs still find dependencies that lie outside the system's folders.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

gyre_add_library(gyre SHARED)
gyre_add_library(gyre_static STATIC)
# Before 1.0, a minor version may change the binary interface.
set_target_properties(gyre PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(gyre PRIVATE LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
  set_target_properties(gyre PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
endif()

if(GYRE_INSTALL)
  include(${CMAKE_CURRENT_LIST_DIR}/package.cmake)
else()
  # An enclosing project builds only the one that it links.
  set_target_properties(gyre gyre_static PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
