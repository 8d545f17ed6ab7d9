"""Adding a subcommand to `hpcarrays`.

Write a Typer function whose parameters are `option`s, and name it in the entry points
`hpcarrays.commands`. `on_cluster` adds the options that choose its workers, and connects to them.
A command that submits jobs itself takes `with_slurm_options`, and uses the module `slurm`.

The `parse_*` functions read text as users type it. `check_outputs` refuses the output files before
the work, and `print_written` names them after it.

Every command's module is imported for `hpcarrays --help`. This module loads no NumPy, and a
command should import its solver inside its function, to keep it so.
"""

from hpcarrays.cli.groups import on_cluster, with_slurm_options
from hpcarrays.cli.options import (
    given,
    option,
    parse_assignment,
    parse_boundaries,
    parse_dim,
    parse_number,
    parse_sizes,
)
from hpcarrays.cli.outputs import check_outputs, print_written
from hpcarrays.cluster import slurm

__all__ = [
    "check_outputs",
    "given",
    "on_cluster",
    "option",
    "parse_assignment",
    "parse_boundaries",
    "parse_dim",
    "parse_number",
    "parse_sizes",
    "print_written",
    "slurm",
    "with_slurm_options",
]
