gyre_add_module(graph OPTIMISE -O1 PUBLIC gyre_core)
