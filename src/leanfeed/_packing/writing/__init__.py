"""From batches to written parts."""
