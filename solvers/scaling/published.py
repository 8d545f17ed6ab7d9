"""The published comparison of Celerity 0.2.1 and Controller+Hitmap: 1,000 steps on V100 GPUs."""

STEPS = 1000
GPUS = (1, 8, 32)
TOOLS = ("Celerity", "Controller+Hitmap")
SHAPES = {"2d4": (30000, 30000), "3d27": (950, 950, 950)}

SECONDS = {
    ("2d4", "strong"): ((11.5, 2.74, 20.7), (10.5, 1.64, 0.93)),
    ("2d4", "weak"): ((11.5, 13.8, 24.5), (10.5, 12.4, 13.3)),
    ("3d27", "strong"): ((26.6, 10.7, 32.0), (26.8, 5.9, 6.3)),
    ("3d27", "weak"): ((26.6, 54.0, 106.0), (26.8, 27.2, 48.7)),
}
"""By tool, and then by the number of GPUs."""
