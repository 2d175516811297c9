"""The short form of the language: definitions of tensors, with reductions."""
