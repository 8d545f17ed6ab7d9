"""The passes that take a scheme from what was written to what a back end runs."""
