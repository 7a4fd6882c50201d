"""What a source's own description says that its columns mean."""
