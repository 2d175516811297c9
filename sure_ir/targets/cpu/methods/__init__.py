"""Vector code on threads, from the lean form. `stages.build_system` is the way in."""
