# Each source is a benchmark: changing_widths.cpp gives perf_changing_widths. None is a test, since times are noisy.
# They are built only when asked for, by name or as the target `benchmarks`.
add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(perf_${name} EXCLUDE_FROM_ALL ${source})
  add_dependencies(benchmarks perf_${name})
  gyre_set_test_options(perf_${name})
  target_compile_options(perf_${name} PRIVATE -O1)
endforeach()

# The tests' model builder, without their main function and their counting allocator.
foreach(program perf_arithmetic perf_streams)
  target_link_libraries(${program} PRIVATE
    "$<FILTER:$<TARGET_OBJECTS:gyre_test_support>,INCLUDE,/(model_builder|wire|tensors|files)[.]cpp>")
  add_dependencies(${program} gyre_test_support)
endforeach()

# It writes its own models. The rest of the support for tests would bring in Catch2.
target_sources(perf_recurrent_scaling PRIVATE ../support/tensors.cpp ../support/wire.cpp)
