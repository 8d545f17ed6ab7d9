"""Plans, as pure values: dependences, halos, skewed tiles, and what things cost."""
