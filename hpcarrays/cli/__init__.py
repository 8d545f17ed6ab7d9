"""The `hpcarrays` command, and what its subcommands share: options, progress and plots."""
