"""mypy infers real types for the public names."""

import re
import subprocess
import sys
from pathlib import Path

import notesift

CALLER_SOURCE = """
from typing import Any, assert_type
from spacy.tokens import Doc
import notesift

class ConstantModel:
    name = "constant"
    task = notesift.TaskSpec("constant", ["A"])
    def predict(self, batch: notesift.Batch) -> list[notesift.Prediction]:
        return [notesift.Prediction({"A": 1}) for _ in batch.texts]

def call_functions(doc: Doc) -> None:
    assert_type(notesift.label("text", ConstantModel()), dict[str, Any])
    assert_type(notesift.label(doc, "goc"), dict[str, Any])
    assert_type(notesift.label(["text"], ["goc", ConstantModel()]), list[dict[str, Any]])
    assert_type(notesift.annotate("text"), list[dict[str, Any]])
    assert_type(notesift.label_file("in.csv", "out.csv", "goc").counts, dict[str, int])
"""


def test_public_names_are_typed(tmp_path):
    path = tmp_path / "caller.py"
    path.write_text(CALLER_SOURCE + "".join(f"reveal_type(notesift.{name})\n" for name in notesift.__all__))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", path]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    types = dict(zip(notesift.__all__, re.findall('Revealed type is "(.*)"', result.stdout), strict=True))
    assert [name for name, revealed in types.items() if revealed == "Any"] == []
    # pandas ships no type information, so a function that returns a DataFrame is exempt.
    assert [name for name in ("train", "evaluate", "sweep", "compare") if types[name].endswith("-> Any")] == []
