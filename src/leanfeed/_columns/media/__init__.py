"""Images, their masks, and sounds: stored as they were encoded, and decoded for each batch."""
