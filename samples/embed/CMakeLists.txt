# The smallest project that uses gyre: the installed package, or with -DGYRE_GIT_URL=... a copy built along with it.
cmake_minimum_required(VERSION 3.22)
project(embed CXX)

if(GYRE_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(gyre GIT_REPOSITORY ${GYRE_GIT_URL} GIT_TAG origin/HEAD)
  FetchContent_MakeAvailable(gyre)
else()
  find_package(gyre REQUIRED)
endif()

add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE gyre::gyre)
