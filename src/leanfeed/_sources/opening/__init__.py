"""Which files a source means, and their bytes, however they are compressed."""
