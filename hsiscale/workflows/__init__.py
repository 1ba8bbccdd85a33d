"""Each workflow is one command, written as a short list of steps."""
