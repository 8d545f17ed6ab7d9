"""A hook for MkDocs, which shows CHANGELOG.md in place of changelog.md.

That file lies beside the README, where no link of the manual can reach.
"""

from pathlib import Path


def on_page_markdown(markdown, page, config, **_):
    if page.file.src_uri != "changelog.md":
        return markdown
    changelog = Path(config.docs_dir).with_name("CHANGELOG.md")
    return changelog.read_text(encoding="utf-8").replace("](docs/", "](")
