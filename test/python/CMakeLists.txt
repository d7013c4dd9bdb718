# The tests of the Python package, as it lies in the build tree.
if(NOT GYRE_BUILD_PYTHON)
  return()
endif()

set(pytest ${Python_EXECUTABLE} -m pytest --quiet)
add_test(NAME python COMMAND ${pytest} --ignore cluster WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME python:ray COMMAND ${PROJECT_SOURCE_DIR}/scripts/on-loopback ${pytest} cluster
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python python:ray PROPERTIES
  ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python:${CMAKE_CURRENT_SOURCE_DIR}")
