"""The examples in the docs run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/stencils.md", "docs/overlap.md"])
def test_examples_print_what_the_page_shows(page, capsys):
    examples = blocks(page, "python")
    assert examples
    exec("\n".join(examples), {"__name__": "example"})
    assert capsys.readouterr().out == "".join(blocks(page, "text"))
