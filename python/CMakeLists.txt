# The Python package: the extension gyre._engine, and the sources in gyre/ around it. pyproject.toml builds it as a
# wheel. Any other build leaves it ready to import from the folder python/ of the build tree.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/gyre)
file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(gyre_python NB_SUPPRESS_WARNINGS NOSTRIP ${sources})
gyre_set_options(gyre_python)
gyre_link_engine(gyre_python)
target_link_libraries(gyre_python PRIVATE Python::NumPy)
set_target_properties(gyre_python PROPERTIES OUTPUT_NAME _engine LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH_USE_LINK_PATH ON)
# With only the entry point exported, gyre's code can't be mixed up with another extension's.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_link_options(gyre_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/gyre gyre/*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/gyre/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
nanobind_add_stub(gyre_python_stub MODULE gyre._engine OUTPUT ${package}/_engine.pyi
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS gyre_python)

if(SKBUILD)
  install(TARGETS gyre_python LIBRARY DESTINATION gyre)
  install(FILES ${package}/_engine.pyi DESTINATION gyre)
endif()
