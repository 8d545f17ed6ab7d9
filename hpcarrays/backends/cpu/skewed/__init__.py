"""The staged strategy on a processor: any operations, in skewed tiles that stay in the cache."""
