"""From lean systems to a kernel in the `tile` dialect. `kernel.build_kernel` is the way in.

`stages`, `recurrences` and `splitting` turn definitions into an ordered list of stages, as plain data.
`vector` and `matmul` build the loops of one stage, and `evaluator` the instructions for one tile.
"""
