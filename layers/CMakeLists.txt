gyre_add_module(layers PUBLIC gyre_core PRIVATE gyre_kernels)
