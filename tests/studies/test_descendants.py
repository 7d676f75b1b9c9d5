import pandas as pd
import pytest

from notesift import NotesiftError, PipelineOptions, annotate_file, build_vocabulary, label, look_up, signals, trends

# CUI, source, term type, code and string. The identifiers are made up.
STRINGS = """
C9000001 MSH MH D1 zorvosis
C9000001 ICD10CM HT J09-J18 zorvosis
C9000002 MSH PEP D1 middle_zorvosis
C9000003 ICD10CM HT J18 quarlitis
C9000003 ICD10CM PT J18.9 quarlitis
C9000003 ICD9CM PT 486 quarlitis
C9000003 HPO PT HP:0000003 quarlitis
C9000004 RXNORM IN 41 blorpamine
C9000005 RXNORM BN 51 Blorpex
C9000006 MSH MH D6 wheezling
C0015967 MSH MH D7 fever
"""
RELATIONS = """
C9000001 CHD C9000002 - MSH
C9000002 PAR C9000001 - MSH
C9000002 CHD C9000003 isa SNOMEDCT_US
C9000003 PAR C9000002 inverse_isa SNOMEDCT_US
C9000001 CHD C9000006 - MEDLINEPLUS
C9000004 RN C9000005 tradename_of RXNORM
C9000005 RB C9000004 has_tradename RXNORM
"""
TEXTS = ["Has pneumonia.", "Has aspiration pneumonia.", "No aspiration pneumonia.", "Takes warfarin."]
NOTES = pd.DataFrame({"note_id": range(4), "date": "2024-01-01", "text": TEXTS})


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    directory = tmp_path_factory.mktemp("umls")
    strings, relations = ([line.split() for line in text.strip().splitlines()] for text in (STRINGS, RELATIONS))
    files = {
        "MRCONSO.RRF": [
            f"{cui}|ENG|P|L1|PF|S1|Y|A1||||{source}|{kind}|{code}|{text.replace('_', ' ')}|0|N||\n"
            for cui, source, kind, code, text in strings
        ],
        "MRSTY.RRF": [f"{row[0]}|T047|B2|Disease or Syndrome|AT1||\n" for row in strings],
        "MRREL.RRF": [
            f"{cui1}|A1|AUI|{relation}|{cui2}|A2|AUI|{attribute.strip('-')}|R1||{source}|{source}|||N||\n"
            for cui1, relation, cui2, attribute, source in relations
        ],
    }
    for name, lines in files.items():
        (directory / name).write_text("".join(lines))
    build_vocabulary(directory, directory / "umls.vocab")
    return directory


def count_cases(source, term, **options):
    return trends(source, terms=term, **options).weeks["cases"].sum()


def test_a_umls_release_supplies_codes_and_ancestors(release):
    concepts = look_up(["zorvosis", "middle zorvosis", "quarlitis", "Blorpex", "wheezling"], release / "umls.vocab")
    assert [(concept.codes.to_dict(), concept.ancestors) for concept in concepts] == [
        ({"MSH": ["D1"]}, ()),
        ({}, ("C9000001",)),
        ({"HPO": ["HP:0000003"], "ICD9CM": ["486"], "ICD10CM": ["J18.9", "J18"]}, ("C9000002", "C9000001")),
        ({"RXNORM": ["41"]}, ("C9000004",)),
        ({"MSH": ["D6"]}, ()),
    ]


def test_with_embedded_keeps_the_embedded_codes_and_hierarchy(release, tmp_path):
    build_vocabulary(release, tmp_path / "both.vocab", with_embedded=True)
    terms = ["fever", "pyrexia", "pneumonia", "aspiration pneumonia"]
    fever, pyrexia, pneumonia, aspiration = look_up(terms, tmp_path / "both.vocab")
    assert (fever, fever.codes["MSH"], fever.codes["HPO"]) == (pyrexia, ("D7",), ("HP:0001945",))
    assert pneumonia.id in aspiration.ancestors


@pytest.mark.parametrize(("include", "expected"), [("false", [1, 0, 0, 0]), ("true", [1, 1, 0, 0])])
def test_a_rule_matches_descendants_on_request(tmp_path, include, expected):
    [pneumonia] = look_up("pneumonia")
    rule = f'[[rules]]\nid = "a"\nlabel = "A"\nconcepts = ["{pneumonia.id}"]\ninclude_descendants = {include}\n'
    (path := tmp_path / "lung.toml").write_text(rule)
    assert [len(row["labels"]["lung"]) for row in label(TEXTS, path)] == expected


@pytest.mark.parametrize("term", ["pneumonia", "C0032285", "MSH:D011014", "mondo:0005249"])
def test_trends_counts_descendants_on_request(term):
    assert (count_cases(NOTES, term), count_cases(NOTES, term, include_descendants=True)) == (1, 2)


def test_an_unknown_code_is_an_error():
    with pytest.raises(NotesiftError, match="No concept has the RXNORM code 0"):
        count_cases(NOTES, "RXNORM:0")


def test_codes_are_read_from_annotate_output(release, tmp_path):
    notes, mentions = tmp_path / "notes.csv", tmp_path / "mentions.parquet"
    NOTES.assign(text=["Blorpex.", "blorpamine", "quarlitis", ""]).to_csv(notes, index=False)
    options = PipelineOptions(vocab=release / "umls.vocab")
    annotate_file(notes, mentions, options=options)
    assert count_cases(mentions, "RXNORM:41", notes=notes) == 2
    assert count_cases(mentions, "zorvosis", notes=notes, include_descendants=True, options=options) == 1
    with pytest.raises(NotesiftError, match="Add --vocab"):
        count_cases(mentions, "zorvosis", notes=notes, include_descendants=True)


def test_signals_pools_the_drugs_of_a_class():
    rows = []
    for patient in range(90):
        drug = ("warfarin", "apixaban", "metformin")[patient % 3]
        event = "Has epistaxis." if drug != "metformin" and patient < 60 else "Well."
        rows += [(patient, "2024-01-01", f"Takes {drug}."), (patient, "2024-02-01", event)]
    notes = pd.DataFrame(rows, columns=["patient_id", "date", "text"])
    study = signals(notes, drugs="anticoagulant,warfarin", events="epistaxis", include_descendants=True)
    assert dict(study.drugs[["drug", "exposed"]].to_numpy()) == {"anticoagulant": 60, "warfarin": 30}
    assert not study.pairs["signal"].any()
    assert "anticoagulant includes: apixaban; warfarin." in map(str.lower, study.remarks)
