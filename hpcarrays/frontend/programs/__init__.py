"""Recording a program: NumPy code is called with stand-ins, which build its array graph."""
