"""Starting one function on every block, watching it, and starting it again after a loss."""
