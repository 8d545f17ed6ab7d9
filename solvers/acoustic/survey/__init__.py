"""Forward modelling of a survey: its shots, its plan, and the run that makes its gathers."""
