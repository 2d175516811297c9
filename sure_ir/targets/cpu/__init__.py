"""The native back end: loops and vectors become LLVM IR, then machine code that runs on a pool of threads."""
