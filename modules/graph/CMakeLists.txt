gyre_add_module(graph PUBLIC gyre_core)
