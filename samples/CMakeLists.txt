option(GYRE_COMMAND_MEDIA "Let the gyre command read pictures, video and sound" ON)

find_package(CLI11 REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(nlohmann_json REQUIRED)
find_package(OpenCV REQUIRED COMPONENTS imgproc imgcodecs videoio)

# Without gyre_set_options, because it runs before a sanitizer has started.
add_library(gyre_blas_threads OBJECT common/blas_threads.cpp)

# gyre_add_program(TARGET NAME sources...): an installed program, on the public API alone, built as <build>/NAME.
function(gyre_add_program target name)
  add_executable(${target} ${ARGN} $<TARGET_OBJECTS:gyre_blas_threads>)
  gyre_set_options(${target})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(${target} PRIVATE gyre::gyre CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  if(target STREQUAL gyre_command)
    gyre_precompile(${target} opencv)
  else()
    gyre_reuse_precompiled(${target} gyre_command)
  endif()
  install(TARGETS ${target})
endfunction()

add_subdirectory(command)

# The default models. A sample looks for them in share/gyre beside itself, as in the build tree, and then where they
# are installed, relative to itself.
file(GLOB default_models CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/*.onnx ${PROJECT_SOURCE_DIR}/data/*.txt)
install(FILES ${default_models} ${PROJECT_SOURCE_DIR}/data/README.md DESTINATION ${CMAKE_INSTALL_DATADIR}/gyre)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/data ${PROJECT_BINARY_DIR}/share/gyre SYMBOLIC)
file(RELATIVE_PATH data_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/gyre)

function(gyre_add_static_library target)
  add_library(${target} STATIC ${ARGN})
  gyre_set_options(${target})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_include_directories(${target} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC fmt::fmt)
endfunction()

function(gyre_add_sample_library target)
  gyre_add_static_library(${target} ${ARGN})
  target_link_libraries(${target} PUBLIC gyre::gyre)
  gyre_reuse_precompiled(${target} gyre_command)
endfunction()

# What the samples share with the command's plugins, which need position-independent code.
function(gyre_add_reader_library target)
  gyre_add_static_library(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endfunction()

gyre_add_reader_library(gyre_sample_files common/files.cpp)
target_link_libraries(gyre_sample_files PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(gyre_sample_files PRIVATE GYRE_DATA_FROM_PROGRAMS="${data_from_programs}")

gyre_add_reader_library(gyre_sample_text common/text.cpp)
target_link_libraries(gyre_sample_text PUBLIC gyre_sample_files PRIVATE ICU::uc)

gyre_add_reader_library(gyre_sample_picture common/picture.cpp)
target_link_libraries(gyre_sample_picture PUBLIC gyre_sample_files opencv_core PRIVATE opencv_imgcodecs)

gyre_add_sample_library(gyre_sample_common common/command_line.cpp)
target_link_libraries(gyre_sample_common PUBLIC gyre_sample_text PRIVATE CLI11::CLI11)

foreach(sample generate train)
  gyre_add_program(gyre_${sample} gyre-${sample} ${sample}/main.cpp)
  target_link_libraries(gyre_${sample} PRIVATE gyre_sample_common)
endforeach()

# A library of its own, because a program that links the codecs starts slowly.
gyre_add_sample_library(gyre_sample_video common/source.cpp common/video.cpp)
target_link_libraries(gyre_sample_video PUBLIC gyre_sample_common opencv_imgproc $<TARGET_NAME_IF_EXISTS:opencv_geometry>
  PRIVATE gyre_sample_picture opencv_imgcodecs opencv_videoio)

foreach(sample read detect track)
  file(GLOB sources CONFIGURE_DEPENDS ${sample}/*.cpp)
  gyre_add_program(gyre_${sample} gyre-${sample} ${sources})
  target_link_libraries(gyre_${sample} PRIVATE gyre_sample_video)
endforeach()
