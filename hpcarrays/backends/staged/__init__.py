"""The staged strategy: a scheme's operations one after another, in padded buffers."""
