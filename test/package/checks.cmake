# Runs check_${CHECK}. CMakeLists.txt gives the variables in capitals.
cmake_minimum_required(VERSION 3.22)

set(prefix ${SCRATCH}/prefix)
set(folder ${SCRATCH}/${CHECK})

# run(command...) sets `output`, and fails the test if the command fails.
function(run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE errors
    OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT status EQUAL 0)
    list(JOIN ARGN " " command)
    message(FATAL_ERROR "${command}\nended with ${status}:\n${output}\n${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(build project target)
  run(${CMAKE_COMMAND} -S ${project} -B ${folder} -G ${GENERATOR} -DCMAKE_PREFIX_PATH=${prefix} ${ARGN}
    -DCMAKE_CXX_COMPILER=${COMPILER} "-DCMAKE_CXX_FLAGS=${FLAGS}" "-DCMAKE_EXE_LINKER_FLAGS=${LINK_FLAGS}")
  run(${CMAKE_COMMAND} --build ${folder} --target ${target} --parallel 1)
endfunction()

# The text model gives logits for 256 bytes.
function(run_embedding)
  run(${ARGN} ${SOURCE}/data/text_lstm.onnx)
  if(NOT output MATCHES "^float32\\[1, 1, 256\\]")
    message(FATAL_ERROR "the embedding printed: ${output}")
  endif()
endfunction()

# The prefix is moved afterwards, so that nothing can depend on where it was installed.
function(check_install)
  file(REMOVE_RECURSE ${SCRATCH})
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${folder})
  file(RENAME ${folder} ${prefix})
endfunction()

function(check_embed)
  build(${SOURCE}/samples/embed embed)
  run_embedding(${folder}/embed)
endfunction()

function(check_static)
  build(${CMAKE_CURRENT_LIST_DIR}/consumer static_embed)
  run_embedding(${folder}/static_embed)
endfunction()

function(check_pkg_config)
  set(ENV{PKG_CONFIG_PATH} ${prefix}/${LIBDIR}/pkgconfig)
  run(${PKG_CONFIG} --cflags --libs gyre)
  separate_arguments(flags UNIX_COMMAND "${FLAGS} ${LINK_FLAGS} ${output}")
  list(TRANSFORM flags REPLACE "^-L(.*)" "-L\\1;-Wl,-rpath,\\1")
  file(MAKE_DIRECTORY ${folder})
  run(${COMPILER} -std=c++17 ${SOURCE}/samples/embed/embed.cpp -o ${folder}/embed ${flags})
  run_embedding(${folder}/embed)
endfunction()

function(check_headers)
  build(${CMAKE_CURRENT_LIST_DIR}/consumer headers)
endfunction()

function(check_docs)
  build(${CMAKE_CURRENT_LIST_DIR}/consumer docs)
endfunction()

# A program written for cv::dnn prints the same with only its include and namespace changed. It and its model are in the
# folder of third-party data.
function(check_dropin)
  set(shared ${SOURCE}/../shared)
  if(DEFINED ENV{GYRE_SHARED_DIR})
    set(shared $ENV{GYRE_SHARED_DIR})
  endif()
  if(NOT EXISTS ${shared}/dropin)
    message("skipped: there is no ${shared}/dropin")
    return()
  endif()
  foreach(program with_gyre with_opencv)
    build(${shared}/dropin ${program} -DOpenCV_DIR=${OPENCV})
    run(${folder}/${program} ${shared})
    file(WRITE ${folder}/${program}.txt "${output}\n")
    if(OPENCV_VERSION VERSION_GREATER_EQUAL 5)
      message("skipped: it runs with gyre, but can't be compared, as OpenCV 5's own dnn has no MatShape")
      return()
    endif()
  endforeach()
  run(awk -f ${CMAKE_CURRENT_LIST_DIR}/same_numbers.awk ${folder}/with_opencv.txt ${folder}/with_gyre.txt)
endfunction()

function(check_symbols)
  run(${NM} --dynamic --defined-only --demangle ${prefix}/${LIBDIR}/libgyre.so)
  string(REGEX REPLACE "[][;]" "_" output "${output}")
  string(REPLACE "\n" ";" symbols "${output}")
  list(TRANSFORM symbols REPLACE "^[0-9a-f]* . ([a-z ]+ for )?" "")
  set(foreign ${symbols})
  list(FILTER foreign EXCLUDE REGEX "(^| )gyre::")
  list(FILTER symbols INCLUDE REGEX "^gyre::(engine|kernels|NetAccess)::")
  if(foreign OR symbols OR NOT output MATCHES "gyre::readNetFromONNX")
    list(JOIN foreign "\n" foreign)
    list(JOIN symbols "\n" symbols)
    message(FATAL_ERROR "the library must export the public API and no more, but has:\n${foreign}\n${symbols}")
  endif()
endfunction()

cmake_language(CALL check_${CHECK})
