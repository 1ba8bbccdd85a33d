"""One tile in, one tile out."""
