"""What the Python interface and the tools share: loading, emitting, back ends and assessment."""
