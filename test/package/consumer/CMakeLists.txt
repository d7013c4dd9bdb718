# A strict C++17 project that uses the installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
find_package(gyre 0.1 REQUIRED COMPONENTS static)
get_target_property(installed_headers gyre::gyre INTERFACE_INCLUDE_DIRECTORIES)
cmake_path(SET checkout NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)

add_executable(static_embed ${checkout}/samples/embed/embed.cpp)
target_link_libraries(static_embed PRIVATE gyre::gyre_static)

# Each header must compile on its own. Reached through gyre::gyre, they would be system headers and raise no warnings.
file(GLOB headers RELATIVE ${installed_headers} ${installed_headers}/gyre/*.hpp)
add_library(headers OBJECT)
foreach(header IN LISTS headers)
  file(CONFIGURE OUTPUT ${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(headers PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${header}.cpp)
endforeach()
target_include_directories(headers PRIVATE ${installed_headers})
target_link_libraries(headers PRIVATE opencv_core)
target_compile_options(headers PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)

include(doc_blocks.cmake)
file(GLOB pages ${checkout}/README.md ${checkout}/docs/*.md)
write_doc_blocks(${CMAKE_CURRENT_BINARY_DIR}/docs.cpp ${pages})
add_library(docs OBJECT ${CMAKE_CURRENT_BINARY_DIR}/docs.cpp)
target_link_libraries(docs PRIVATE gyre::gyre)
target_compile_options(docs PRIVATE -Wno-return-type)
