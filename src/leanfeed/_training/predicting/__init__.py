"""`predict`, and the files that it writes."""
