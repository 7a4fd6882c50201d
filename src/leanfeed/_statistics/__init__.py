"""What one pass learns about values, in bounded memory."""
