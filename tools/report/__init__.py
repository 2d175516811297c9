"""What `sure-run` prints and writes about a run."""
