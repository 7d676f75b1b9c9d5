"""The blocks of the manual run in order, page by page, in a directory with the demo's files.

A `bash` or `python` block must succeed. An `output` block must match the standard output of the last such block,
whatever the spacing, with `...` for any text. A block with `title="NAME"` after its language is written to NAME.
The LLM server is the keyword mock.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mock_llm import MockLLMServer

from notesift.api.demo import write_demo_files

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
EXTERNAL_PAGES = {"spark.md"}
RUNNERS = {"bash": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def read_page(page):
    return page.read_text(encoding="utf-8")


def get_page_id(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def match_output(expected, actual):
    # A table's rule is as wide as its cells, so its length is ignored like spacing.
    expected, actual = (re.sub("─+", "─", " ".join(text.split())) for text in (expected, actual))
    return re.fullmatch(".*?".join(re.escape(part.strip()) for part in expected.split("...")), actual) is not None


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    write_demo_files(directory := tmp_path_factory.mktemp("demo"))
    return directory


@pytest.fixture(scope="module")
def environment():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with MockLLMServer() as server:
        yield os.environ | {"PATH": path, "NOTESIFT_LLM_URL": server.url, "NOTESIFT_LLM_MODEL": "mock"}


EXAMPLE_PAGES = [
    pytest.param(page, id=get_page_id(page), marks=[pytest.mark.external] if page.name in EXTERNAL_PAGES else [])
    for page in PAGES
    if any(language in RUNNERS for language, _, _ in CODE_BLOCK.findall(read_page(page)))
]


@pytest.mark.parametrize("page", EXAMPLE_PAGES)
def test_examples_run(page, demo_directory, environment, tmp_path):
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    output = ""
    for language, file_name, code in CODE_BLOCK.findall(read_page(page)):
        if file_name:
            (tmp_path / file_name).write_text(code, encoding="utf-8")
        elif language == "output":
            assert match_output(code, output), f"Expected:\n{code}\nActual:\n{output}"
        elif language in RUNNERS:
            command = [*RUNNERS[language], code]
            result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert result.returncode == 0, f"{code}\n{result.stderr}"
            output = result.stdout


@pytest.mark.parametrize(
    ("expected", "is_match"), [("a 1\nb 2", True), ("a ...\n... 2", True), ("a 1", False), ("a 2 ...", False)]
)
def test_output_blocks_are_compared(expected, is_match):
    assert match_output(expected, "a   1\n\nb   2\n") == is_match


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", CODE_BLOCK.sub("", read_page(page)))
    assert [target for target in targets if not (page.parent / target).exists()] == []
