# The gyre command, and the plugins that it loads for work that needs large libraries.

# gyre_link_system_libraries(TARGET HEADER libraries...): for packages that have no CMake configuration.
function(gyre_link_system_libraries target header)
  find_path(GYRE_${ARGV2}_INCLUDE_DIR ${header} PATH_SUFFIXES ffmpeg REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE ${GYRE_${ARGV2}_INCLUDE_DIR})
  foreach(name IN LISTS ARGN)
    find_library(GYRE_${name}_LIBRARY ${name} REQUIRED)
    target_link_libraries(${target} PRIVATE ${GYRE_${name}_LIBRARY})
  endforeach()
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.cpp bench/*.cpp check/*.cpp inputs/*.cpp outputs/*.cpp)
gyre_add_program(gyre_command gyre ${sources})
target_include_directories(gyre_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(gyre_command PRIVATE opencv_imgproc ${CMAKE_DL_LIBS})
gyre_link_system_libraries(gyre_command minizip/unzip.h minizip)
set_source_files_properties(plugins.cpp PROPERTIES COMPILE_DEFINITIONS GYRE_COMMAND_MEDIA=$<BOOL:${GYRE_COMMAND_MEDIA}>)

# The plugins lie beside the command in the build tree, and are installed in lib/gyre.
set_property(TARGET gyre_command APPEND PROPERTY BUILD_RPATH ${PROJECT_BINARY_DIR})
set_property(TARGET gyre_command APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}/gyre")

# gyre_add_plugin(NAME sources...): the target gyre_NAME_plugin, built as <build>/gyre-NAME.so.
function(gyre_add_plugin name)
  set(target gyre_${name}_plugin)
  add_library(${target} MODULE ${ARGN})
  gyre_set_options(${target})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME gyre-${name} CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(gyre_command ${target})
  install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/gyre)
endfunction()

gyre_add_plugin(text plugins/text.cpp)
target_link_libraries(gyre_text_plugin PRIVATE gyre_sample_text)

if(GYRE_COMMAND_MEDIA)
  gyre_add_plugin(media plugins/media.cpp plugins/decoder.cpp)
  target_link_libraries(gyre_media_plugin PRIVATE gyre_sample_picture)
  gyre_link_system_libraries(gyre_media_plugin libavformat/avformat.h avformat avcodec avutil swresample swscale)
endif()
