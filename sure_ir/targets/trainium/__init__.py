"""From stages to a kernel in the `tile` dialect. `selection` and `kernel.build_kernel` are the ways in.

`program` cuts stages into parts, which write boxes. `planner` orders, fuses and splits those, and gives each
one of the `methods`. A method builds its loops, and `evaluator` the instructions for one tile. The cost of a
method is that of building it: see `site` and `workload`.
"""
