"""`fit`: its epochs, checkpoints and supervisor."""
