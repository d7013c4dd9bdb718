# The tests in this folder make two programs. test_cuda4dnn runs them, and those in hardware/, on the machine's GPUs, and
# is skipped without one.
# test_cuda4dnn_emulated runs them, and those in emulation/, on the same back end compiled for the host. It needs only
# the toolkit's headers, so it is in the sanitizers' build too.

if(NOT GYRE_CUDA)
  return()
endif()
find_package(CUDAToolkit ${gyre_oldest_cuda} QUIET)
find_path(GYRE_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(GYRE_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT CUDAToolkit_FOUND OR NOT GYRE_CUBLAS_INCLUDE_DIR OR NOT GYRE_CUDNN_INCLUDE_DIR)
  return()
endif()

function(gyre_set_cuda_test_options target optimisation)
  gyre_set_test_options(${target})
  target_compile_options(${target} PRIVATE ${optimisation})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${GYRE_CUBLAS_INCLUDE_DIR} ${GYRE_CUDNN_INCLUDE_DIR})
endfunction()

file(GLOB tests CONFIGURE_DEPENDS *.cpp)
add_library(gyre_cuda_tests OBJECT ${tests} ../layers/recurrent/nodes.cpp ../cases/case_folder.cpp
  ../streams/sequences.cpp)
find_package(nlohmann_json REQUIRED)
target_link_libraries(gyre_cuda_tests PRIVATE nlohmann_json::nlohmann_json)
gyre_set_cuda_test_options(gyre_cuda_tests -O0)
gyre_reuse_precompiled(gyre_cuda_tests gyre_test_support)

if(GYRE_HAS_CUDA)
  file(GLOB on_hardware CONFIGURE_DEPENDS hardware/*.cpp)
  add_executable(test_cuda4dnn ${on_hardware})
  target_link_libraries(test_cuda4dnn PRIVATE gyre_cuda_tests gyre_test_support gyre_test_reference)
  gyre_set_cuda_test_options(test_cuda4dnn -O0)
  gyre_reuse_precompiled(test_cuda4dnn gyre_test_support)
  add_test(NAME cuda4dnn COMMAND test_cuda4dnn "~[shared]")
  add_test(NAME cuda4dnn:shared COMMAND test_cuda4dnn "[shared]")
  set_tests_properties(cuda4dnn cuda4dnn:shared PROPERTIES SKIP_RETURN_CODE 77)
endif()

# The fibers are written for this system alone.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

# These objects come before the library's, so the linker leaves out its kernels, its loader and the real runtime.
file(GLOB emulation CONFIGURE_DEPENDS emulation/*.cpp emulation/*.cu)
file(GLOB_RECURSE back_end CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda4dnn/*.cu)
if(NOT GYRE_HAS_CUDA)
  file(GLOB_RECURSE host_code CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cuda4dnn/*.cpp)
  list(FILTER host_code EXCLUDE REGEX "/(absent|libraries)\\.cpp$")
  list(APPEND back_end ${host_code})
endif()
foreach(source IN LISTS emulation back_end)
  set(options "")
  if(source MATCHES "\\.cu$")
    set(options -include ${CMAKE_CURRENT_SOURCE_DIR}/emulation/kernel_language.hpp -Wno-unknown-pragmas
      -fno-strict-aliasing $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  endif()
  if(source MATCHES "_test\\.")
    list(APPEND options -O0)
  endif()
  set_source_files_properties(${source} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
endforeach()

add_executable(test_cuda4dnn_emulated ${emulation} ${back_end})
target_link_libraries(test_cuda4dnn_emulated PRIVATE gyre_cuda_tests gyre_test_support gyre_test_reference)
gyre_set_cuda_test_options(test_cuda4dnn_emulated -O1)
add_test(NAME cuda4dnn:emulated COMMAND test_cuda4dnn_emulated "~[shared]")
