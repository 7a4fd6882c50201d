"""What all types share while they are packed. Nothing here knows any one of them."""
