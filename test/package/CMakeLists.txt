# gyre as its users get it: installed into a scratch prefix, and built against from outside.

if(NOT GYRE_INSTALL)
  return()
endif()

find_package(PkgConfig REQUIRED)

set(flags ${CMAKE_CXX_FLAGS})
if(GYRE_SANITIZE)
  string(APPEND flags " -fsanitize=${GYRE_SANITIZE}")
endif()

function(gyre_add_package_test check)
  add_test(NAME package:${check} COMMAND ${CMAKE_COMMAND} -DCHECK=${check}
    -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/scratch
    -DLIBDIR=${CMAKE_INSTALL_LIBDIR} "-DGENERATOR=${CMAKE_GENERATOR}" -DCOMPILER=${CMAKE_CXX_COMPILER} "-DFLAGS=${flags}"
    "-DLINK_FLAGS=${CMAKE_EXE_LINKER_FLAGS}" -DNM=${CMAKE_NM} -DPKG_CONFIG=${PKG_CONFIG_EXECUTABLE}
    -DBINDIR=${CMAKE_INSTALL_BINDIR} -DCOMMAND_MEDIA=${GYRE_COMMAND_MEDIA}
    -DOPENCV=${OpenCV_DIR} -DOPENCV_VERSION=${OpenCV_VERSION} -P ${CMAKE_CURRENT_SOURCE_DIR}/checks.cmake)
  set_tests_properties(package:${check} PROPERTIES ${ARGN} installed)
endfunction()

gyre_add_package_test(install FIXTURES_SETUP)
foreach(check embed static pkg_config headers docs dropin symbols)
  gyre_add_package_test(${check} FIXTURES_REQUIRED)
endforeach()
if(TARGET gyre_command)
  gyre_add_package_test(command FIXTURES_REQUIRED)
endif()
set_tests_properties(package:dropin PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ")

# Gives the linters a command for the one source that the project itself doesn't build.
add_library(gyre_embed_source OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/samples/embed/embed.cpp)
target_link_libraries(gyre_embed_source PRIVATE gyre::gyre)
gyre_set_options(gyre_embed_source)
