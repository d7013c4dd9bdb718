gyre_add_module(runtime PUBLIC gyre_graph)
