"""The root command, and what all commands share: options, progress and plots."""
