"""The `stage` dialect: a function as pieces of work of known structure, with every choice about them."""
