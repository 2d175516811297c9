"""Writing LLVM IR, and running LLVM on it."""
