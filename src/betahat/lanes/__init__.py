"""Many small least-squares systems at once: their sums by group or window, and their solutions. Arrays only."""
