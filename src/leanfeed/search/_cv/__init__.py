"""Grid and randomized searches."""
