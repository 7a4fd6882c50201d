"""Native loops: buffers in, buffers out, and the GIL released. Policy stays in Python."""
