gyre_add_module(kernels OPTIMISE -O3 PRECOMPILE simd PUBLIC gyre_core PRIVATE hwy::hwy)
target_compile_options(gyre_kernels PRIVATE -ffp-contract=fast)
# On Arm, GCC moves loads far ahead before it assigns registers, and then spills the sums of a register tile.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_compile_options(gyre_kernels PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()

# Instrumented, an unrolled register tile takes minutes to compile. So nothing is unrolled or (as Highway has it where
# __OPTIMIZE__ is undefined) forced inline, and the checks that would mostly guard references to vectors are left out.
if(GYRE_SANITIZE)
  target_compile_definitions(gyre_kernels PRIVATE GYRE_UNROLLED=)
  target_compile_options(gyre_kernels PRIVATE -U__OPTIMIZE__ -fno-sanitize=null,alignment,object-size,vptr,pointer-overflow)
endif()
# The build type None compiles the rest quickly, for tests that spend their time in the kernels.
if(NOT GYRE_SANITIZE)
  target_compile_options(gyre_kernels PRIVATE $<$<CONFIG:None>:-O3>)
elseif(GYRE_SANITIZE MATCHES address)
  target_compile_options(gyre_kernels PRIVATE -O1
    -fno-sanitize-address-use-after-scope $<$<CXX_COMPILER_ID:Clang>:-fsanitize-address-outline-instrumentation>)
endif()
