"""`evaluate`: scores of a model from one pass over its outputs."""
