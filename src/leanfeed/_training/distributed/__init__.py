"""How workers are launched, and how they combine what they learn."""
