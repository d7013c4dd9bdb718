gyre_add_module(core PUBLIC fmt::fmt PRIVATE opencv_core Threads::Threads)
