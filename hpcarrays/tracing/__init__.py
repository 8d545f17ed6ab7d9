"""Recording events, and writing them out."""
