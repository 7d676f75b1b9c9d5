import pytest

from notesift import annotate
from notesift.nlp.revisions import find_revision_ranks, remove_retracted
from notesift.rules.engine import RuleSet
from notesift.rules.schema import Rule


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Clear.", [0]),
        ("Wet read: clear.\nFinal report: clear.", [-1, 1]),
        ("Clear.\nAddendum: clear.\nCorrection: clear.", [0, 2, 3]),
        ("ADDENDUM: Reviewed and clear.\nINDICATION: Cough.", [2, 0]),
        ("Correction of the deformity is planned.", [0]),
    ],
)
def test_rank_of_each_sentence(pipeline, text, expected):
    segmentation = pipeline.parse_texts([text]).segmentation
    assert find_revision_ranks(segmentation, segmentation.sentences.start).tolist() == expected


def test_retraction_points_to_the_later_cue():
    text = "IMPRESSION: Pneumonia.\nADDENDUM: No pneumonia."
    [cue] = annotate(text)[0]["cues"]
    assert (cue["rule"], text[cue["start"] : cue["end"]]) == ("negated.retracted", "No")


def test_remove_retracted_compares_keys_rather_than_words(pipeline):
    batch = pipeline.parse_texts(["Enlarged heart. Edema.\nAddendum: no cardiomegaly."])
    rules = [
        Rule(id="heart", label="HEART", phrases=("enlarged heart", "cardiomegaly"), unless=frozenset()),
        Rule(id="edema", label="EDEMA", phrases=("edema",)),
    ]
    [matches] = RuleSet(rules, all_flags=True).find_matches(batch)
    retained = remove_retracted(batch.segmentation, matches, key=lambda match: match.rule.label)
    assert [match.context.text for match in retained] == ["Edema", "cardiomegaly"]
