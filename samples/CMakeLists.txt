find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# gyre_add_program(TARGET NAME sources...): an installed program, on the public API alone, built as <build>/NAME.
function(gyre_add_program target name)
  add_executable(${target} ${ARGN})
  gyre_set_options(${target})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  target_link_libraries(${target} PRIVATE gyre::gyre CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS ${target})
endfunction()

file(GLOB command_sources CONFIGURE_DEPENDS command/*.cpp)
gyre_add_program(gyre_command gyre ${command_sources})
