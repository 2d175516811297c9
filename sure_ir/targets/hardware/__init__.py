"""Fixed arrays as hardware: netlists, CIRCT's core dialects, Verilog, test benches and simulators."""
