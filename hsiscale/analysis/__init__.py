"""What is worked out from finished maps."""
