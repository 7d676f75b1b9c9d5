import json
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import notesift
from notesift import NotesiftError, PipelineOptions
from notesift.cli import app
from notesift.nlp.concepts import ConceptFinder
from notesift.nlp.stages import Concept, Entity

NOTE = "No zorbitis. Fever?!"
ZORBITIS = Concept("zorbitis", "C0000001", "Zorbitis", "disorder", None)
EXPECTED = [("zorbitis", "Zorbitis", False, False), ("Fever", "Fever", False, True)]


@dataclass  # unhashable
class UserStages:
    def find_entities(self, texts):
        return [[Entity(*match.span(), "PROBLEM") for match in re.finditer(r"\w+itis", text)] for text in texts]

    def link_spans(self, spans):
        return [ZORBITIS if span.text == "zorbitis" else None for span in spans]

    def detect_flags(self, spans):
        return [
            {"negated": False, "uncertain": spans.texts[span.note_index].startswith("?!", span.end)} for span in spans
        ]


def select_fields(rows):
    return [(row["text"], row["name"], row["negated"], row["uncertain"]) for row in rows]


def test_stage_objects_run_in_memory():
    options = PipelineOptions(ner=UserStages(), linker=UserStages(), assertion=UserStages())
    assert select_fields(notesift.annotate(["", NOTE], options=options)) == EXPECTED


def test_stage_import_paths_run_in_the_cli(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "user_stages", SimpleNamespace(UserStages=UserStages))
    source, output = tmp_path / "notes.csv", tmp_path / "mentions.jsonl"
    source.write_text(f"text\n{NOTE}\n")
    stage_options = [f"--{option}=user_stages:UserStages" for option in ("ner", "linker", "assertion")]
    result = CliRunner().invoke(app, ["annotate", str(source), "-o", str(output), "--workers=1", *stage_options])
    assert result.exit_code == 0, result.exception
    assert select_fields(map(json.loads, output.read_text().splitlines())) == EXPECTED


@pytest.mark.parametrize(("option", "expected_names"), [("ner", ["Zorbitis", "Pyrexia"]), ("linker", ["Pyrexia"])])
def test_built_in_finder_is_a_stage(tmp_path, option, expected_names):
    (tmp_path / "terms.csv").write_text("term,name\nzorbitis,Zorbitis\nfever,Pyrexia\n")
    notesift.build_vocabulary(tmp_path / "terms.csv", tmp_path / "terms.vocab")
    finder = pickle.loads(pickle.dumps(ConceptFinder(PipelineOptions(vocab=tmp_path / "terms.vocab"))))
    source, output = tmp_path / "notes.csv", tmp_path / "mentions.jsonl"
    source.write_text(f"text\n{NOTE}\n")
    notesift.annotate_file(source, output, options=PipelineOptions(**{option: finder}))
    assert [json.loads(line)["name"] for line in output.read_text().splitlines()] == expected_names


@pytest.mark.parametrize(
    ("option", "stage", "message"),
    [
        ("linker", "scispacy", "package.module:object"),
        ("assertion", "json:absent", "Cannot import --assertion json:absent"),
        ("ner", object(), "must have a method find_entities"),
        ("ner", SimpleNamespace(find_entities=lambda texts: []), "returned 0 results for 1 inputs"),
        ("ner", SimpleNamespace(find_entities=lambda texts: [[Entity(0, 99, "X")]]), "got 0 to 99"),
        ("linker", SimpleNamespace(link_spans=lambda spans: ["C0000001"] * len(spans)), "notesift.Concept"),
        ("assertion", SimpleNamespace(detect_flags=lambda spans: [{"absent": True}] * len(spans)), "got 'absent'"),
        ("assertion", SimpleNamespace(detect_flags=lambda spans: [True] * len(spans)), "got bool"),
    ],
)
def test_invalid_stage_is_rejected(option, stage, message):
    with pytest.raises(NotesiftError, match=message):
        notesift.annotate(NOTE, options=PipelineOptions(**{option: stage}))


def test_batch_lists_the_mentions_of_each_note(pipeline):
    empty, [mention] = pipeline.parse_texts(["", "Assessment: no pneumonia."]).note_mentions
    assert (empty, mention.start, mention.end, mention.text) == ([], 15, 24, "pneumonia")
    assert (mention.concept.cui, mention.section, list(mention.flags)) == (
        "C0032285",
        "assessment_and_plan",
        ["negated"],
    )


def test_stage_module_is_imported_from_the_working_directory(tmp_path):
    (tmp_path / "local_stage.py").write_text(
        "class Detector:\n    def detect_flags(self, spans):\n        return [{'family': True} for _ in spans]\n"
    )
    (tmp_path / "notes.csv").write_text("text\n" + "Fever. Stable overnight and resting comfortably.\n" * 12_000)
    command = [sys.executable, "-P", "-c", "from notesift.cli import main; main()", "annotate", "notes.csv"]
    options = ["-o", "mentions.jsonl", "--workers=2", "--assertion=local_stage:Detector"]
    subprocess.run([*command, *options], cwd=tmp_path, check=True)
    rows = list(map(json.loads, (tmp_path / "mentions.jsonl").read_text().splitlines()))
    assert [row["family"] for row in rows] == [True] * 12_000
