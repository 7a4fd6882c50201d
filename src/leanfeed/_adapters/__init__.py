"""One small adapter per framework. Each is imported on first use."""
