"""Sources that are made of files, and how each format is recognised."""
