"""One folder for each target: its cost model, builder, emitter and runtime."""
