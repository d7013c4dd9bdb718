gyre_add_module(kernels PUBLIC gyre_core PRIVATE hwy::hwy PkgConfig::GYRE_OPENBLAS)
target_compile_options(gyre_kernels PRIVATE -ffp-contract=fast)
