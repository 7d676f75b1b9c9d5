import pytest

from notesift import NotesiftError
from notesift.rules.model import load_rules

RULES = """
[lists]
aid = ["cane", "walker"]

[[rules]]
id = "fall"
label = "FALL"
phrases = ["fell", "fall(s)?"]
not_after = '^asleep'

[[rules]]
id = "aid"
label = "FALL"
score = 0.3
phrases = ["uses a {aid}"]

[[rules]]
id = "no_hospice"
label = "NO_HOSPICE"
concepts = ["hospice"]
flagged = ["negated"]
unless = []
"""


def test_rule_file_scores_labels_by_best_match(tmp_path, pipeline):
    (tmp_path / "falls.toml").write_text(RULES)
    model = load_rules(tmp_path / "falls.toml")
    texts = ["Uses a cane. She fell.", "Uses a walker.", "No falls. He fell asleep.", "No hospice.", "In hospice."]
    predictions = model.predict(pipeline.parse_texts(texts))
    assert [p.scores for p in predictions] == [{"FALL": 0.9}, {"FALL": 0.3}, {}, {"NO_HOSPICE": 0.9}, {}]
    assert predictions[0].evidence == {"FALL": [(13, 22, "fall"), (0, 12, "aid")]}


@pytest.mark.parametrize("keys", ['concepts = ["hospise"]', 'phrases = ["fall"]\nsections = ["plans"]'])
def test_unknown_concept_or_section_is_rejected(tmp_path, pipeline, keys):
    (tmp_path / "falls.toml").write_text(f'[[rules]]\nid = "r"\nlabel = "L"\n{keys}')
    with pytest.raises(NotesiftError, match=r"Rule r: no (concept 'hospise'|section 'plans')"):
        load_rules(tmp_path / "falls.toml").predict(pipeline.parse_texts(["A fall."]))


REQUIRED_PHRASE_RULES = """
overlapping = false
rules = [
  {id = "unrelated", label = "UNRELATED", phrases = ["cough"]},
  {id = "stairs", label = "STAIRS", phrases = ["fell"], required_phrases = ["stairs", "steps"]},
  {id = "outdoors", label = "OUTDOORS", phrases = ["fell"], required_phrases = ["ice", "steps"]},
  {id = "any", label = "ANY", phrases = ["fell"]},
]
"""


def test_required_phrases_apply_per_rule_and_sentence_and_first_rule_wins_tie(tmp_path, pipeline):
    (tmp_path / "falls.toml").write_text(REQUIRED_PHRASE_RULES)
    texts = ["Fell on the stairs.", "On ice she fell.", "Fell on the steps.", "She fell. Uses the stairs.", "Ice.", ""]
    predictions = load_rules(tmp_path / "falls.toml").predict(pipeline.parse_texts(texts))
    assert [list(p.scores) for p in predictions] == [["STAIRS"], ["OUTDOORS"], ["STAIRS"], ["ANY"], [], []]
