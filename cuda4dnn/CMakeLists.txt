# Only the CUDA runtime is linked, statically. cuBLAS and cuDNN are opened with the first GPU.

set(sources ${CMAKE_CURRENT_SOURCE_DIR}/absent.cpp)
if(GYRE_HAS_CUDA)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
  list(FILTER sources EXCLUDE REGEX "/absent\\.cpp$")
endif()

add_library(gyre_cuda4dnn OBJECT ${sources})
gyre_set_options(gyre_cuda4dnn)
gyre_publish_headers(gyre_cuda4dnn cuda4dnn)
set_target_properties(gyre_cuda4dnn PROPERTIES POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(gyre_cuda4dnn PUBLIC gyre_core)
target_compile_options(gyre_cuda4dnn PRIVATE $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:$<$<COMPILE_LANGUAGE:CXX>:-O2>>)

if(GYRE_HAS_CUDA)
  gyre_precompile(gyre_cuda4dnn standard)
  target_include_directories(gyre_cuda4dnn SYSTEM PUBLIC
    ${CUDAToolkit_INCLUDE_DIRS} ${GYRE_CUBLAS_INCLUDE_DIR} ${GYRE_CUDNN_INCLUDE_DIR})
  # Where to look for the libraries if the loader doesn't find them.
  target_compile_definitions(gyre_cuda4dnn PRIVATE "GYRE_CUDA_LIBRARY_DIR=\"${CUDAToolkit_LIBRARY_DIR}\"")
  # CMake knows nvcc's flag for C++20 only from 3.25.2, and fmt 9 doesn't expect nvcc to have it.
  set(nvcc_flags -std=c++20 -DFMT_USE_CONSTEXPR=1 --expt-relaxed-constexpr $<$<BOOL:${GYRE_WERROR}>:--Werror=all-warnings>)
  target_compile_options(gyre_cuda4dnn PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
  # The persistent kernels are quick only while R stays in registers.
  set_source_files_properties(recurrent/persistent.cu PROPERTIES COMPILE_OPTIONS -Xptxas=--warn-on-spills)
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.25.2)
    set_target_properties(gyre_cuda4dnn PROPERTIES CUDA_STANDARD 20)
  endif()
endif()
