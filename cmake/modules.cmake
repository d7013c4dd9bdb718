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

# gyre_precompile(TARGET KIND): precompiles cmake/precompiled/precompiled_KIND.hpp for the target's C++ sources. The
# header is named without its path, so that a compiler cache can serve several checkouts.
function(gyre_precompile target kind)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled)
  target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<precompiled_${kind}.hpp$<ANGLE-R>>")
  # Otherwise Clang rejects a cached header whose sources have only been touched.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# gyre_reuse_precompiled(TARGET OWNER): uses OWNER's precompiled header. Both must be compiled with the same options.
function(gyre_reuse_precompiled target owner)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled)
  target_precompile_headers(${target} REUSE_FROM ${owner})
  # CMAKE_POSITION_INDEPENDENT_CODE would give a library -fPIC and a program -fPIE.
  set_target_properties(${target} ${owner} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
endfunction()

# gyre_publish_headers(TARGET NAME): the current folder's headers are included as "NAME/header.hpp" through a link in a
# folder of its own, so a target sees only the modules that it names and a wrong include fails to build.
function(gyre_publish_headers target name)
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

# gyre_link_engine(TARGET): links every module below dnn, none of which needs OpenCV. The target defines fail() and
# caughtFault() of core/fail.hpp.
function(gyre_link_engine target)
  get_property(modules GLOBAL PROPERTY GYRE_MODULES)
  list(REMOVE_ITEM modules gyre_dnn)
  target_link_libraries(${target} PRIVATE ${modules} gyre_cuda4dnn)
  if(GYRE_HAS_CUDA)
    target_link_libraries(${target} PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
  endif()
endfunction()

# gyre_add_module(NAME [OPTIMISE level] [PRECOMPILE kind] [PUBLIC targets...] [PRIVATE targets...]): the object library
# gyre_NAME, of every source under the current folder. The default level is -O2. Only the kernels gain from -O3, which
# doubles the time to compile, and -O1 is enough for code that runs once for each model.
function(gyre_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 module "" "OPTIMISE;PRECOMPILE" "PUBLIC;PRIVATE")
  if(NOT module_OPTIMISE)
    set(module_OPTIMISE -O2)
  endif()
  if(NOT module_PRECOMPILE AND opencv_core IN_LIST module_PUBLIC)
    set(module_PRECOMPILE opencv)
  elseif(NOT module_PRECOMPILE)
    set(module_PRECOMPILE standard)
  endif()
  set(target gyre_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${target} OBJECT ${sources})
  gyre_set_options(${target})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # An enclosing project that has chosen no build type gets an optimised library too.
  set(is_optimised $<OR:$<CONFIG:Release>,$<CONFIG:>>)
  target_compile_options(${target} PRIVATE $<${is_optimised}:${module_OPTIMISE}> -fno-math-errno
    -fno-semantic-interposition)
  gyre_precompile(${target} ${module_PRECOMPILE})

  gyre_publish_headers(${target} ${name})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(${target} PUBLIC include)
  endif()
  target_link_libraries(${target} PUBLIC ${module_PUBLIC} PRIVATE ${module_PRIVATE})
  set_property(GLOBAL APPEND PROPERTY GYRE_MODULES ${target})
endfunction()
