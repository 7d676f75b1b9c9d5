"""Build the manual into build/site, with API and CLI references generated from the code. Any warning is an error."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import notesift

ROOT = Path(__file__).resolve().parent.parent
CONFIG = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))["project"]
SOURCE_DIRECTORY = ROOT / CONFIG["docs_dir"]
SITE_DIRECTORY = ROOT / CONFIG["site_dir"]
# The types that document the public functions' `**keyword_arguments`.
KEYWORD_ARGUMENT_TYPES = ("api.labelling.LabelKeywordArguments", "studies.inputs.affirmed.StudyNoteKeywordArguments")
REMOTE_RESOURCE = re.compile(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="((?:https?:)?//[^"]*)"')


def run_module(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, check=True)


def copy_pages() -> None:
    """Copy the pages in the repository's layout, so that the same relative links work in both."""
    shutil.rmtree(SOURCE_DIRECTORY, ignore_errors=True)
    shutil.copytree(ROOT / "docs", SOURCE_DIRECTORY / "docs")
    for name in ("README.md", "CHANGELOG.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, SOURCE_DIRECTORY)


def write_references() -> None:
    # Functions are lower case, so they sort before classes.
    names = [*sorted(notesift.__all__, key=str.swapcase), *KEYWORD_ARGUMENT_TYPES]
    directives = "".join(f"\n::: notesift.{name}\n" for name in names)
    api_page = f"# Python API\n\nThe public names of `notesift`, then the shared keyword arguments.\n{directives}"
    (SOURCE_DIRECTORY / "api.md").write_text(api_page, encoding="utf-8")
    options = ("--name", "notesift", "--title", "Command line", "--output", SOURCE_DIRECTORY / "cli.md")
    run_module("typer", "notesift.cli", "utils", "docs", *options)


def check_navigation() -> None:
    listed_pages = {page for section in CONFIG["nav"] for pages in section.values() for page in pages}
    pages = {path.relative_to(SOURCE_DIRECTORY).as_posix() for path in SOURCE_DIRECTORY.rglob("*.md")}
    if mismatches := sorted(pages ^ listed_pages):
        sys.exit(f"nav in zensical.toml must list exactly the existing pages, but differs on {mismatches}.")


def check_resources() -> None:
    for path in SITE_DIRECTORY.rglob("*.html"):
        if urls := REMOTE_RESOURCE.findall(path.read_text(encoding="utf-8")):
            sys.exit(f"{path} loads resources from another host: {urls}")


if __name__ == "__main__":
    copy_pages()
    write_references()
    check_navigation()
    run_module("zensical", "build", "--clean", "--strict")
    check_resources()
    print(f"Wrote {SITE_DIRECTORY / 'index.html'}")
