import copy
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import notesift
from notesift import NotesiftError, PipelineOptions
from notesift.cli import app
from notesift.models.registry import TASKS, load_rule_model
from notesift.nlp.pipeline import Pipeline
from notesift.rules.model import load_rules, load_task
from notesift.training.loading import load_model

FALL_RULE = '[[rules]]\nid = "fall"\nlabel = "FALL"\nphrases = ["fell"]\n'
ADDED_RULES = {
    "goc": ("PAL", ""),
    "followup": ("instructed", ""),
    "findings": ("hernia", ""),
    "icd9": ("553.3", 'kind = "diagnosis"'),
    "icd10": ("R05.9", 'kind = "symptom"'),
}


@pytest.fixture
def write_rules(tmp_path):
    def write_file(content):
        (tmp_path / "falls.toml").write_text(content)
        return tmp_path / "falls.toml"

    return write_file


def export_copy(name, tmp_path):
    notesift.export_rules(name, tmp_path / "local")
    return tmp_path / "local"


def append_text(path, text):
    path.write_text(f"{path.read_text(encoding='utf-8')}\n{text}\n", encoding="utf-8")


@pytest.mark.parametrize("name", TASKS.builtins)
def test_exported_rules_give_the_same_predictions(name, tmp_path, pipeline):
    lines = Path(__file__).with_name(f"{name}_cases.txt").read_text(encoding="utf-8").splitlines()
    batch = pipeline.parse_texts([line.partition(" | ")[2].replace("\\n", "\n") for line in lines])
    exported, packaged = load_model(export_copy(name, tmp_path)), load_rule_model(name)
    assert exported.name == "local"
    assert (exported.task.policy, exported.task.details) == (packaged.task.policy, packaged.task.details)
    assert exported.predict(batch) == packaged.predict(batch)


@pytest.mark.parametrize("name", TASKS.builtins)
def test_added_rule_and_derived_label_take_effect(name, tmp_path):
    directory, (label, extra_keys) = export_copy(name, tmp_path), ADDED_RULES[name]
    append_text(
        directory / "task.toml",
        f'[labels.ANY]\nderived_from = ["{label}"]\n'
        f'[[rules]]\nid = "local"\nlabel = "{label}"\nphrases = ["sunrise"]\n{extra_keys}',
    )
    assert notesift.label("Sunrise.", directory)["labels"] == {"local": [label, "ANY"]}


def test_edited_shared_list_takes_effect_in_the_same_process(tmp_path):
    directory, text = export_copy("goc", tmp_path), "Spoke with her godmother."
    assert notesift.label(text, directory)["labels"] == {"local": []}
    entry = directory / "task.toml"
    entry.write_text(entry.read_text().replace('"whanau",', '"whanau", "godmother",'))
    assert notesift.label(text, directory)["labels"] == {"local": ["FAM"]}


def test_sweep_stores_a_rule_directory(tmp_path):
    directory = export_copy("goc", tmp_path)
    append_text(directory / "services.toml", '[[rules]]\nid = "r"\nlabel = "PAL"\nphrases = ["sunrise"]\nscore = 0.3')
    rows = [f"{index},{'Sunrise' if index % 2 else 'Stable'} on day {index}.,{index % 2}" for index in range(60)]
    (tmp_path / "annotations.csv").write_text("\n".join(["note_id,text,PAL", *rows]))
    notesift.sweep(tmp_path / "annotations.csv", directory, tmp_path / "tuned")
    shutil.rmtree(directory)
    row = notesift.label("Sunrise. She is DNR.", tmp_path / "tuned")
    assert row["labels"] == {"tuned": ["LIM", "PAL", "CIM"]}
    assert row["details"]["tuned"] == {"code_status": "dnr"}


@pytest.mark.parametrize("name", TASKS.builtins)
def test_packaged_examples_pass_and_labels_are_defined(name):
    assert all(result.passed for result in notesift.run_rule_examples(name))
    task = TASKS.load_object(name)
    assert set(task.titles) == set(task.definitions) == set(task.policy.labels)


def test_failing_example_is_reported(write_rules):
    path = write_rules(FALL_RULE + '[[examples]]\ntext = "He fell asleep."\nlabels = []')
    result = CliRunner().invoke(app, ["rules", "test", str(path)])
    assert result.exit_code == 1
    assert "got: FALL\n  matched: FALL by fall\n0 of 1 examples passed." in result.output


def test_export_keeps_existing_edits(tmp_path):
    export_copy("findings", tmp_path)
    with pytest.raises(NotesiftError, match="already exists"):
        export_copy("findings", tmp_path)


def test_labels_without_rules_define_a_task(write_rules):
    path = write_rules(
        'exclusive_labels = ["A", "B"]\n[labels.A]\ntitle = "T"\ndefinition = "D"\nthreshold = 0.7\n'
        '[labels.B]\n[labels.AB]\nderived_from = ["A", "B"]'
    )
    task = load_task(path)
    assert (task.name, task.titles, task.definitions, task.rules) == ("falls", {"A": "T"}, {"A": "D"}, None)
    assert task.policy.thresholds == {"A": 0.7, "B": 0.5}
    assert task.policy.select_labels({"A": 0.8, "B": 0.9}) == ["B", "AB"]
    with pytest.raises(NotesiftError, match="cannot label notes"):
        load_model(path)


def test_score_caps_and_context_windows(write_rules, pipeline):
    model = load_rules(
        write_rules(
            FALL_RULE + 'unless = []\nleft_context = "ward"\ncontext_characters = 20\n'
            '[[score_caps]]\nid = "home"\nscore = 0.3\nafter = "^at home"\n'
            '[[score_caps]]\nid = "denied"\nrules = ["fall"]\nscore = 0.1\nadjacent_flag = "negated"'
        )
    )
    texts = ["Ward 3. Fell.", "Ward 3. Fell at home.", "Ward 3. Never fell at home.", f"Ward 3. {'Ok. ' * 9}Fell."]
    predictions = model.predict(pipeline.parse_texts(texts))
    assert [prediction.scores.get("FALL") for prediction in predictions] == [0.9, 0.3, 0.1, None]
    assert predictions[1].evidence["FALL"][0].rule == "fall:home"
    assert copy.deepcopy(load_rules(write_rules(FALL_RULE))).predict(pipeline.parse_texts(["Fell."]))[0].scores


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FALL_RULE + "reach = 3", "reach: unknown key"),
        (FALL_RULE + 'status = "dnr"', "status: unknown key"),
        (FALL_RULE + '[[score_caps]]\nid = "c"\nscore = 0.1\nrules = ["fa"]', "rules refers to 'fa'"),
        (FALL_RULE + '[[score_caps]]\nid = "c"\nscore = 0.1\ntags = ["fall"]', "tags refers to 'fall'"),
        (FALL_RULE + '[labels.ANY]\nderived_from = ["SLIP"]', "derived_from refers to 'SLIP'"),
        (FALL_RULE + '[labels.FALL]\nderived_from = ["FALL"]', "no rule can assign it"),
        (FALL_RULE + "[labels.Fall]", "differ only in case"),
        (FALL_RULE + '[[examples]]\ntext = "x"\nlabels = ["SLIP"]', "labels refers to 'SLIP'"),
        ('task = "falls"\n' + FALL_RULE, "task must be one of"),
        ('include = ["other.toml"]\n' + FALL_RULE, "include is allowed only"),
    ],
)
def test_invalid_rule_file_is_rejected(write_rules, content, message):
    with pytest.raises(NotesiftError, match=message):
        load_model(write_rules(content))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('label = "486"\nscore = 0.3', "score_caps are not allowed"),
        ('label = "J18.9"', "'J18.9' is not a dotted, billable ICD-9-CM"),
    ],
)
def test_invalid_coding_rule_is_rejected(tmp_path, keys, message):
    directory = export_copy("icd9", tmp_path)
    append_text(directory / "chest.toml", f'[[rules]]\nid = "r"\nkind = "diagnosis"\nphrases = ["x"]\n{keys}')
    with pytest.raises(NotesiftError, match=message):
        load_model(directory)


def test_rule_directory_loads_whole_or_not_at_all(tmp_path):
    directory = export_copy("followup", tmp_path)
    for name in ("task.toml", "visits.toml"):
        with pytest.raises(NotesiftError, match="Give the directory"):
            load_model(directory / name)
    (directory / "extra.toml").write_text(FALL_RULE)
    with pytest.raises(NotesiftError, match=r"include does not list extra\.toml"):
        load_model(directory)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('id = "c"\nflags = ["uncertain"]\ncertainty = "probable"', {"pneumonia": 0.7}),
        ('id = "uncertain.probable.c"\nflags = ["uncertain"]', {"pneumonia": 0.3}),
        ('id = "c"\nflags = ["historical"]\nresolved = true', {}),
    ],
)
def test_certainty_comes_from_cue_keys(write_rules, keys, expected):
    pipeline = Pipeline(PipelineOptions(rules=(write_rules(f'[[cues]]\nphrases = ["zorp"]\n{keys}'),)))
    [prediction] = load_rule_model("findings").predict(pipeline.parse_texts(["Zorp pneumonia."]))
    assert prediction.scores == expected
    assert prediction.scores.get("pneumonia", 0) > 0.5 or "pneumonia" in prediction.details["evidence"]
