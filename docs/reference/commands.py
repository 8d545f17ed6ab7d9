"""A hook for MkDocs, which adds each command's help to commands.md."""

from importlib import metadata

import typer
from typer.main import get_command


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference/commands.md":
        return markdown
    entries = sorted(metadata.entry_points(group="hpcarrays.commands"))
    return "\n".join([markdown, *(line for entry in entries for line in _section(entry))])


def _section(entry):
    app = typer.Typer(add_completion=False)
    app.command()(entry.load())
    command, panels = get_command(app), {}
    for parameter in command.params:
        panels.setdefault(parameter.rich_help_panel or "Arguments", []).append(parameter)
    yield f"\n## `hpcarrays {entry.name}`\n\n{command.help}"
    for panel, parameters in panels.items():
        yield f"\n**{panel}**\n\n| name | meaning |\n| --- | --- |"
        yield from map(_row, parameters)


def _row(parameter):
    names = [*parameter.opts, *parameter.secondary_opts]
    if parameter.param_type_name == "argument":
        names = [parameter.metavar or parameter.name.upper()]
    shown = parameter.show_default and parameter.default not in (None, False)
    default = f" By default `{parameter.default}`." if shown else ""
    return f"| {', '.join(f'`{name}`' for name in names)} | {parameter.help}{default} |"
