find_package(Catch2 REQUIRED)

get_property(modules GLOBAL PROPERTY GYRE_MODULES)

function(gyre_set_test_options target)
  gyre_set_options(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/test)
  foreach(module IN LISTS modules)
    target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:${module},INTERFACE_INCLUDE_DIRECTORIES>)
  endforeach()
  target_link_libraries(${target} PRIVATE gyre::gyre_static fmt::fmt hwy::hwy Catch2::Catch2)
endfunction()

# Test code compiles three times faster unoptimised. The references do the arithmetic, so they are optimised.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(gyre_test_support STATIC ${support_sources})
gyre_set_test_options(gyre_test_support)
target_compile_options(gyre_test_support PRIVATE -O0)
gyre_precompile(gyre_test_support tests)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# A shell can't start a program that was built for another processor, so each gets a script that starts its emulator.
set(programs_folder ${PROJECT_BINARY_DIR})
set(ordinary_cases "~[shared]")
if(CMAKE_CROSSCOMPILING_EMULATOR)
  # QEMU has a thread of its own, and aborts when a child of fork() starts threads.
  string(APPEND ordinary_cases "~[process]")
  set(programs_folder ${PROJECT_BINARY_DIR}/emulated)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "' '" emulator)
  foreach(name gyre gyre-detect gyre-generate gyre-read gyre-track gyre-train)
    file(GENERATE OUTPUT ${programs_folder}/${name} CONTENT "#!/bin/sh\nexec '${emulator}' '${PROJECT_BINARY_DIR}/${name}' \"$@\"\n"
      FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  endforeach()
endif()
set_source_files_properties(support/files.cpp PROPERTIES COMPILE_DEFINITIONS
  "GYRE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";GYRE_BINARY_DIR=\"${programs_folder}\"")

file(GLOB reference_sources CONFIGURE_DEPENDS reference/*.cpp)
add_library(gyre_test_reference STATIC ${reference_sources})
gyre_set_test_options(gyre_test_reference)
target_compile_options(gyre_test_reference PRIVATE -O1)

# Each folder with *_test.cpp files is one program: layers/shape gives test_layers_shape. Its cases that are tagged
# [shared] need third-party data, so they are a CTest test of their own, which is skipped where that is missing.
file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(FILTER folders EXCLUDE REGEX "^cuda4dnn/")
list(TRANSFORM folders REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  string(REPLACE "/" "_" program test_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${program} ${sources})
  target_link_libraries(${program} PRIVATE gyre_test_support gyre_test_reference)
  gyre_set_test_options(${program})
  target_compile_options(${program} PRIVATE -O0)
  gyre_reuse_precompiled(${program} gyre_test_support)
  # A folder's own needs, such as further libraries for ${program}.
  include(${CMAKE_CURRENT_SOURCE_DIR}/${folder}/program.cmake OPTIONAL)

  add_test(NAME ${folder} COMMAND ${program} ${ordinary_cases})
  foreach(source IN LISTS sources)
    file(STRINGS ${source} tagged REGEX "\\[shared\\]")
    if(tagged)
      add_test(NAME ${folder}:shared COMMAND ${program} "[shared]")
      set_tests_properties(${folder}:shared PROPERTIES SKIP_RETURN_CODE 77)
      break()
    endif()
  endforeach()
endforeach()

file(GLOB extras CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(extra IN LISTS extras)
  cmake_path(GET extra PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
