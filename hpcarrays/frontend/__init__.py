"""The front end: a user's function and a call's arguments, read into a scheme."""
