gyre_add_module(core PUBLIC fmt::fmt PRIVATE Threads::Threads)

configure_file(version.hpp.in ${PROJECT_BINARY_DIR}/generated/gyre/version.hpp @ONLY)
target_include_directories(gyre_core PUBLIC ${PROJECT_BINARY_DIR}/generated)
