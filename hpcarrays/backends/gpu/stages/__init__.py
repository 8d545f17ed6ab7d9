"""The staged strategy on a device: any operations, a launch for each."""
