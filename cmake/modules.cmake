# gyre_set_options(TARGET): the language level, warnings and sanitizers of everything that the project compiles.
function(gyre_set_options target)
  target_compile_features(${target} PRIVATE cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  set(warnings -Wall -Wextra -Wshadow -Wno-psabi $<$<BOOL:${GYRE_WERROR}>:-Werror>)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
  if(GYRE_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${GYRE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${GYRE_SANITIZE})
  endif()
endfunction()

# gyre_publish_headers(TARGET NAME): the current folder's headers are included as "NAME/header.hpp" through a link in a
# folder of its own, so a target sees only the modules that it names and a wrong include fails to build.
function(gyre_publish_headers target name)
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# gyre_add_module(NAME [PUBLIC targets...] [PRIVATE targets...]): the object library gyre_NAME, of every source under
# the current folder.
function(gyre_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "" "PUBLIC;PRIVATE")
  set(target gyre_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${target} OBJECT ${sources})
  gyre_set_options(${target})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # -O3 doubles the time to compile, and only the kernels gain from it. An enclosing project that has chosen no build
  # type gets an optimised library too.
  set(is_optimised $<OR:$<CONFIG:Release>,$<CONFIG:>>)
  target_compile_options(${target} PRIVATE $<${is_optimised}:$<IF:$<STREQUAL:${name},kernels>,-O3,-O2>>
    -fno-math-errno -fno-semantic-interposition)

  gyre_publish_headers(${target} ${name})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(${target} PUBLIC include)
  endif()
  target_link_libraries(${target} PUBLIC ${module_PUBLIC} PRIVATE ${module_PRIVATE})
  set_property(GLOBAL APPEND PROPERTY GYRE_MODULES ${target})
endfunction()
