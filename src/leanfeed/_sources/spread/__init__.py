"""Sources whose rows are read on a cluster."""
