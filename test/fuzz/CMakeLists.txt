option(GYRE_BUILD_FUZZERS "Build the libFuzzer programs, with Clang: see scripts/fuzz" OFF)
if(NOT GYRE_BUILD_FUZZERS)
  # Compiled but not linked, so that every build and the linters check them.
  file(GLOB unlinked_sources CONFIGURE_DEPENDS libfuzzer/*.cpp)
  add_library(gyre_fuzz_sources OBJECT ${unlinked_sources})
  gyre_set_test_options(gyre_fuzz_sources)
  target_compile_definitions(gyre_fuzz_sources PRIVATE GYRE_FUZZ_TARGET=model)
  target_compile_options(gyre_fuzz_sources PRIVATE -O0)
  return()
endif()

# The harness is neither instrumented nor checked: that would slow it, and its coverage would mislead the search.
file(GLOB harness_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER harness_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(gyre_fuzz_harness STATIC ${harness_sources})
target_link_libraries(gyre_fuzz_harness PUBLIC gyre_test_support)
gyre_set_test_options(gyre_fuzz_harness)
target_compile_options(gyre_fuzz_harness PRIVATE -fno-sanitize=all)

# gyre_add_fuzzer(NAME sources...): the program fuzz_NAME, for the function of that name in targets.hpp.
function(gyre_add_fuzzer name)
  add_executable(fuzz_${name} libfuzzer/entry.cpp ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE gyre_fuzz_harness)
  gyre_set_test_options(fuzz_${name})
  target_compile_definitions(fuzz_${name} PRIVATE GYRE_FUZZ_TARGET=${name})
  target_compile_options(fuzz_${name} PRIVATE -fno-sanitize=all)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

gyre_add_fuzzer(model libfuzzer/model_mutator.cpp libfuzzer/graph_edits.cpp libfuzzer/value_edits.cpp)
gyre_add_fuzzer(npy)
gyre_add_fuzzer(pb)
gyre_add_fuzzer(state)
