"""Running schemes: ordered stages and points, in place, on every back end."""
