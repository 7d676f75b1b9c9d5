"""`train`, and the model directories that it writes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from notesift.api.training import train
from notesift.api.vocabulary import build_vocabulary
from notesift.corpora.demo import build_note_tables
from notesift.errors import NotesiftError
from notesift.nlp.options import PipelineOptions
from notesift.training.embedding import GRAPH, TOKENIZER, load_encoder_files
from notesift.training.loading import load_model
from notesift.training.persistence import look_up_oof_scores, mask_seen_texts, save_tuned_model

DATA = Path(__file__).parent.parent / "training"
RULES = '[[terms]]\nid = "gantry"\nphrases = ["wobbly gantry"]\n'


@pytest.fixture(scope="module")
def table():
    table = build_note_tables()["annotations.csv"]
    return table.assign(ROW_ID=[f"note-77{row}" for row in table.ROW_ID])


@pytest.fixture(scope="module")
def trained(table, tmp_path_factory):
    return train("goc", table, tmp_path_factory.mktemp("models") / "linear")


@pytest.fixture
def copied_directory(trained, tmp_path):
    return shutil.copytree(trained.directory, tmp_path / "copy")


def edit_manifest(directory, **changes):
    (directory / "model.json").write_text(json.dumps(json.loads((directory / "model.json").read_text()) | changes))


def test_the_validation_cohort_is_evaluated_and_not_trained_on(trained, table):
    in_training = (table.COHORT == "train").tolist()
    model, texts = load_model(trained.directory), table.TEXT.tolist()
    assert (
        mask_seen_texts(model, texts) == mask_seen_texts(model, [f" {text.upper()}\n" for text in texts]) == in_training
    )
    assert [scores is not None for scores in look_up_oof_scores(model, texts)] == in_training
    assert trained.notes == sum(in_training)
    assert trained.metrics.set_index("label").positives["COD"] == table.COD[table.COHORT == "validation"].sum()
    assert not any(mask_seen_texts(load_model("goc"), texts))


def test_all_notes_and_an_unfound_quote(table, tmp_path):
    table = table.copy()
    table.loc[table.HOS.idxmax(), "HOS Text"] = "words that are nowhere in it"
    result = train("goc", table, tmp_path / "model", method="bow", all_notes=True)
    assert all(mask_seen_texts(load_model(result.directory), table.TEXT.tolist()))
    assert "out of fold" in result.measured_on
    assert any("not found" in remark for remark in result.remarks)


def test_tuning_adds_to_the_seen_notes_and_keeps_the_folds(trained, table, tmp_path):
    save_tuned_model(trained.directory, {"CAR": 0.25}, ["A new note."], tmp_path, {"optimize": "f1"})
    tuned, texts = load_model(tmp_path), ["A new note.", "Another.", *table.TEXT]
    assert tuned.task.policy.thresholds == trained.thresholds | {"CAR": 0.25}
    assert mask_seen_texts(tuned, texts)[:2] == [True, False]
    assert look_up_oof_scores(tuned, texts) == look_up_oof_scores(load_model(trained.directory), texts)


def test_a_tuned_rule_model_loads_after_its_labels_change(tmp_path):
    save_tuned_model("goc", {}, [], tmp_path, {})
    edit_manifest(tmp_path, labels=["CAR", "GONE"], thresholds={"CAR": 0.8, "GONE": 0.1})
    assert load_model(tmp_path).task.policy.thresholds == {**load_model("goc").task.policy.thresholds, "CAR": 0.8}


@pytest.mark.parametrize("method", ["linear", "bow", "bow-exact"])
def test_a_directory_contains_no_note_text_or_id(table, tmp_path, method):
    directory = train("goc", table, tmp_path / "model", method=method).directory
    assert {file.suffix for file in directory.rglob("*.*")} <= {".json", ".onnx", ".npy", ".npz", ".toml"}
    content = b"".join(file.read_bytes() for file in directory.glob("*.*")).lower()
    assert not any(word in content for word in (b"note-77", b"hospice", b"daughter", b"palliative"))


def test_training_is_deterministic_except_for_the_salt(trained, table, tmp_path):
    retrained = train("goc", table, tmp_path / "again").directory
    differing = {
        file.name for file in retrained.glob("*.*") if file.read_bytes() != (trained.directory / file.name).read_bytes()
    }
    assert differing == {"seen.npz", "model.json"}


def test_a_version_1_directory_keeps_its_scores(pipeline):
    """If this fails, stems, hashes or features have changed under every model that users have stored."""
    model = load_model(DATA / "format_1")
    texts = ["Updated her sons by phone.", "Code status: DNR/DNI. No pneumonia."]
    family, limit = (prediction.scores for prediction in model.predict(pipeline.parse_texts(texts)))
    assert (family["FAM"], limit["LIM"], limit["COD"]) == pytest.approx((0.9996, 0.9992, 0.0037), abs=2e-4)
    assert mask_seen_texts(model, ["Never seen."]) == [False]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: (directory / "model.json").unlink(), "not a model directory"),
        (lambda directory: (directory / "model.json").write_bytes(b"{\xff"), "is not JSON"),
        (lambda directory: (directory / "model.json").write_text("[]"), "corrupt"),
        (lambda directory: (directory / "linear.npz").unlink(), "linear.npz is missing"),
        (lambda directory: (directory / "linear.npz").write_bytes(b"cut"), "linear.npz has changed"),
        (lambda directory: edit_manifest(directory, format=3, more=1), "format 3, and this notesift reads up to 2"),
        (lambda directory: edit_manifest(directory, thresholds={"CAR": "high"}), "thresholds CAR"),
        (lambda directory: edit_manifest(directory, thresholds={"CAR": 0.5}), "one threshold for each"),
        (
            lambda directory: edit_manifest(directory, labels=["CAR"], thresholds={"CAR": 0.5}, derived={}),
            "has weights for 6",
        ),
        (lambda directory: edit_manifest(directory, derived={"CIM": ["GONE"]}), "derives a label"),
        (lambda directory: edit_manifest(directory, files={}), "does not list"),
        (lambda directory: edit_manifest(directory, files={"../outside.txt": ""}), "files"),
        (lambda directory: edit_manifest(directory, design=None), "not installed"),
    ],
)
def test_a_corrupt_or_newer_directory_is_rejected(copied_directory, corrupt, message):
    corrupt(copied_directory)
    with pytest.raises(NotesiftError, match=message):
        load_model(copied_directory)


def test_a_model_refuses_to_run_without_its_rule_files(tmp_path):
    rules, directory = tmp_path / "mine.toml", tmp_path / "model"
    rules.write_text(RULES)
    train("icd9", DATA / "reports.csv", directory, options=PipelineOptions(rules=(rules,)))
    with pytest.raises(NotesiftError, match=r"made with --rules mine\.toml"):
        load_model(directory)
    (tmp_path / "renamed.toml").write_bytes(f"# The same.\n{RULES}".replace("\n", "\r\n").encode())
    assert load_model(directory, PipelineOptions(rules=(tmp_path / "renamed.toml",))).name == "model"
    rules.write_text(RULES.replace("wobbly", "steady"))
    with pytest.raises(NotesiftError, match="unchanged"):
        load_model(directory, PipelineOptions(rules=(rules,)))


def test_a_model_runs_only_with_the_vocabulary_that_it_was_trained_with(trained, table, tmp_path):
    options = {}
    for term in ("fever", "cough"):
        (tmp_path / "terms.csv").write_text(f"term\n{term}\n")
        build_vocabulary(tmp_path / "terms.csv", tmp_path / f"{term}.vocab")
        options[term] = PipelineOptions(vocab=tmp_path / f"{term}.vocab")
    directory = train("custom", table, tmp_path / "model", method="bow", options=options["fever"]).directory
    assert load_model(directory, options["fever"]).name == "model"
    for other in (options["cough"], PipelineOptions()):
        with pytest.raises(NotesiftError, match=r"made with --vocab fever\.vocab"):
            load_model(directory, other)
    with pytest.raises(NotesiftError, match="trained without --vocab"):
        load_model(trained.directory, options["fever"])


def test_an_encoder_model_needs_neither_the_network_nor_its_source(tmp_path, monkeypatch, pipeline):
    files, source = load_encoder_files(), tmp_path / "minilm"
    source.mkdir()
    (source / "model.onnx").write_bytes(files[GRAPH])
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)

    def train_encoder():
        return train("icd9", DATA / "reports.csv", tmp_path / "model", method="encoder", encoder=source)

    with pytest.raises(NotesiftError, match=r"has no tokenizer\.json"):
        train_encoder()
    (source / "tokenizer.json").write_text("{}")
    with pytest.raises(NotesiftError, match="encoder cannot be run"):
        train_encoder()
    (source / "tokenizer.json").write_bytes(files[TOKENIZER])
    directory = train_encoder().directory
    shutil.rmtree(source)
    (prediction,) = load_model(directory, icd10=True).predict(
        pipeline.parse_texts(["IMPRESSION: Left hydronephrosis."])
    )
    assert list(prediction.details["icd10"]) == ["591"]
    assert load_encoder_files(directory) == files


def test_overwriting_deletes_the_earlier_model_and_nothing_else(copied_directory, table):
    (copied_directory / "mine.txt").touch()
    train("goc", table, copied_directory, method="bow-exact", overwrite=True)
    expected = {"model.json", "seen.npz", "bags.npy", "rules", "mine.txt"}
    assert {file.name for file in copied_directory.iterdir()} == expected


def test_a_custom_task_name_is_accepted_and_a_misspelt_one_rejected(table, tmp_path):
    custom_table = table[["TEXT"]].assign(meeting=table.FAM)
    assert list(train("meetings", custom_table, tmp_path / "own", method="bow").thresholds) == ["meeting"]
    with pytest.raises(NotesiftError, match="has labels of goc"):
        train("gco", table, tmp_path / "misspelt")


def test_a_derived_label_with_a_missing_source_is_reported(table, tmp_path):
    result = train("GOC", table[["TEXT", "LIM"]], tmp_path / "model", method="bow")
    assert "The model gives no CIM, which is CAR or LIM, as it has no CAR." in result.remarks


def test_a_built_in_name_or_existing_output_is_rejected(trained, table):
    with pytest.raises(NotesiftError, match="built-in model"):
        train("goc", table, "goc")
    with pytest.raises(NotesiftError, match="--overwrite"):
        train("goc", table, trained.directory)


def test_the_command_trains_and_labelling_imports_no_fitting_library(tmp_path):
    arguments = ["train", "icd9", DATA / "reports.csv", "-o", tmp_path / "model"]
    process = subprocess.run([sys.executable, "-m", "notesift", *arguments], capture_output=True, text=True, check=True)
    assert "fitted on 49 notes" in process.stdout
    program = (
        "import sys; from notesift.training.loading import load_model; load_model(sys.argv[1]);"
        "print({'sklearn', 'onnx', 'scipy', 'pandas', 'spacy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "model"], text=True) == "set()\n"
