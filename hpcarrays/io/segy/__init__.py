"""SEG-Y files: models and shot gathers, read and written through segyio."""
