gyre_add_module(runtime PUBLIC gyre_graph)

# These run once for each kind of stream, so their time to compile matters more than their speed.
file(GLOB planning_sources CONFIGURE_DEPENDS stream/analysis/*.cpp stream/pipeline/attention.cpp stream/pipeline/seg*.cpp
  stream/stream_plan.cpp stream/stream_state.cpp)
set_source_files_properties(${planning_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
