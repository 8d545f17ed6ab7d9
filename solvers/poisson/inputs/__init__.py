"""The user's arguments, checked and turned into a problem for each slice."""
