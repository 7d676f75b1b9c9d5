import gzip
import json
from compression import zstd

import pytest
from typer.testing import CliRunner

from notesift import NotesiftError
from notesift.api.vocabulary import build_vocabulary, look_up
from notesift.cli import app
from notesift.nlp.options import PipelineOptions
from notesift.nlp.pipeline import Pipeline
from notesift.nlp.rows import build_mention_rows

# CUI, language, term status, source, term type, code, string, suppressed. The identifiers are made up.
STRINGS = """
C9000001 ENG S CHV SY 1 cold N
C9000001 ENG P MSH MH 1 Zorvic_Lung_Disease N
C9000001 ENG S SNOMEDCT_US FN 1 Zorvosis_(disorder) N
C9000001 ENG S SNOMEDCT_US SY 1 ZLD N
C9000001 ENG S CHV SY 1 WAS N
C9000001 ENG S CHV SY 1 BED N
C9000001 ENG S CHV SY 1 PE N
C9000001 ENG S CHV SY 1 12 N
C9000001 ENG S ICD9CM PT 496 Zorvic_obstruction_NOS N
C9000001 ENG S MSH SY 1 withdrawn_name O
C9000001 FRE P MSHFRE MH 1 zorvose N
C9000002 ENG P MSH MH 2 Cold N
C9000002 ENG S CHV SY 2 SNIFF N
C9000002 ENG S CHV SY 2 sniff N
C9000003 ENG P MSH MH 3 Left_femur N
C9000004 ENG P MSH MH 4 Hospice_care_plan N
"""
TYPES = """C9000001|T047|B2|Disease or Syndrome|AT1||
C9000002|T184|A2|Sign or Symptom|AT2||
C9000003|T023|A1|Body Part, Organ, or Organ Component|AT3||
C9000004|T061|B1|Therapeutic or Preventive Procedure|AT4||
"""


@pytest.fixture
def umls(tmp_path):
    (directory := tmp_path / "release" / "META").mkdir(parents=True)
    rows = [
        f"{cui}|{language}|{status}|L1|PF|S1|Y|A1||||{source}|{kind}|{code}|{text.replace('_', ' ')}|0|{suppress}||\n"
        for cui, language, status, source, kind, code, text, suppress in map(str.split, STRINGS.strip().splitlines())
    ]
    (directory / "MRCONSO.RRF").write_text("".join(rows))
    (directory / "MRSTY.RRF.gz").write_bytes(gzip.compress(TYPES.encode()))
    return directory


@pytest.fixture
def out(tmp_path):
    return tmp_path / "mine.vocab"


def found(vocab, text, field="cui"):
    batch = Pipeline(PipelineOptions(vocab=vocab)).parse_texts([text])
    return [(row["text"], row[field]) for row in build_mention_rows(batch, [""])[0]]


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def test_a_umls_release(umls, out):
    built = build_vocabulary(umls.parent, out)
    assert (built.types, built.left_out, built.ambiguous) == ({"disorder": 1, "finding": 1, "procedure": 1}, 4, 1)
    text = "Zorvosis, ZLD, zld, a cold, sniffs. PT WAS IN BED, PE 12. Left femur, zorvose, withdrawn name, fever."
    assert found(out, text) == [
        ("Zorvosis", "C9000001"),
        ("ZLD", "C9000001"),
        ("cold", "C9000002"),
        ("sniffs", "C9000002"),
    ]
    (concept,) = look_up(["zorvic obstruction"], out)
    assert concept[:5] == ("C9000001", "C9000001", "Zorvic Lung Disease", "disorder", "496")


def test_a_release_compressed_with_zstd_is_read(umls, out):
    strings = umls / "MRCONSO.RRF"
    (umls / "MRCONSO.RRF.zst").write_bytes(zstd.compress(strings.read_bytes()))
    strings.unlink()
    build_vocabulary(umls, out)
    assert look_up(["zorvic obstruction"], out)[0][1] == "C9000001"


def test_goals_of_care_survive_any_vocabulary(umls, out):
    build_vocabulary(umls / "MRCONSO.RRF", out)
    assert found(out, "DNR, with a hospice care plan", "type") == [("DNR", "care"), ("hospice care", "care")]


@pytest.mark.parametrize(
    ("choice", "known"),
    [
        ({"sources": ["snomedct_us"]}, ["zorvosis"]),
        ({"types": ["T023"]}, ["left femur"]),
        ({"types": ["Sign or Symptom", "disorder"]}, ["zorvosis", "cold"]),
        ({"types": ["all"]}, ["zorvosis", "cold", "left femur"]),
    ],
)
def test_sources_and_types(umls, out, choice, known):
    build_vocabulary(umls, out, **choice)
    terms = ["zorvosis", "cold", "left femur"]
    assert [term for term, concept in zip(terms, look_up(terms, out), strict=True) if concept] == known


def test_a_wrong_release_or_filter_is_an_error_and_leaves_no_file(umls, out):
    with pytest.raises(NotesiftError, match=r"no source SNOMED\. It has CHV, "):
        build_vocabulary(umls, out, sources=["SNOMED"])
    with pytest.raises(NotesiftError, match="no semantic type T999"):
        build_vocabulary(umls, out, types=["T999"])
    with pytest.raises(NotesiftError, match="no usable English terms"):
        build_vocabulary(umls, out, sources=["MSHFRE"])
    (umls / "MRCONSO.RRF").write_text((umls / "MRCONSO.RRF").read_text()[:-20])
    with pytest.raises(NotesiftError, match=r"line 16: .* truncated"):
        build_vocabulary(umls, out)
    (umls / "MRSTY.RRF.gz").unlink()
    with pytest.raises(NotesiftError, match=r"has no MRSTY\.RRF"):
        build_vocabulary(umls, out)
    assert not out.exists()


def test_a_scispacy_knowledge_base(tmp_path, out):
    entities = [
        {"concept_id": "C9000001", "canonical_name": "Zorvosis", "aliases": ["blip", "all"], "types": ["T047"]},
        {"concept_id": "HP:1", "canonical_name": "Blip", "aliases": [], "types": [], "definition": None},
        {"concept_id": "C9000003", "canonical_name": "Femur", "aliases": [], "types": ["T023"]},
    ]
    build_vocabulary(written(tmp_path, "kb.jsonl", "\n".join(map(json.dumps, entities))), out)
    assert found(out, "zorvosis, all blips, femur") == [("zorvosis", "C9000001"), ("blips", None)]


def test_a_table_keeps_every_term_and_joins_rows_by_cui(tmp_path, out):
    table = "\ufeffTerm;CUI;Name;ICD9\nzorvosis of the liver;C9000001;Zorvosis;\nPE;C9000001;;4019\nnormal;;;\n"
    build_vocabulary(written(tmp_path, "terms.csv", table), out)
    assert found(out, "Hepatic zorvosis; PE; pe; normal; fever", "icd9") == [
        ("Hepatic zorvosis", "401.9"),
        ("PE", "401.9"),
        ("normal", None),
    ]


def test_with_the_embedded_terms_the_users_come_first(tmp_path, out):
    build_vocabulary(written(tmp_path, "terms.csv", "term,name\nfever,Mine\nMI,Index\n"), out, with_embedded=True)
    assert found(out, "fever, cough, MI", "name") == [("fever", "Mine"), ("cough", "Cough"), ("MI", "Index")]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "word,cui\nfever,\n", "no term column"),
        ("t.csv", "term,cui\nfever,15967\n", "line 2: '15967' is not a CUI"),
        ("t.csv", "term,icd9\nsepsis,38.9\n", "line 2: '38.9' is not an ICD-9-CM"),
        ("t.csv", "term,cui\n,C9000001\n", "line 2: the term is empty"),
        ("t.csv", "term,id,name\na,1,A\nb,1,B\n", "line 3: an earlier row"),
        ("t.csv", "term,cui\n", "no usable"),
        ("t.jsonl", '{"concept_id": "1", "canonical_name": "A", "aliases": "b"}', "line 1: an entity needs"),
    ],
)
def test_a_wrong_file_is_an_error(tmp_path, out, name, text, cause):
    with pytest.raises(NotesiftError, match=cause):
        build_vocabulary(written(tmp_path, name, text), out)


def test_the_fingerprint_follows_the_contents(tmp_path, out):
    prints = []
    for table in ("term\nfever\n", "term\r\nfever\r\n", "term\ncough\n"):
        prints.append(build_vocabulary(written(tmp_path, "t.csv", table), out, overwrite=True).fingerprint)
    assert prints[0] == prints[1] != prints[2] == Pipeline(PipelineOptions(vocab=out)).find_concepts.fingerprint
    assert Pipeline().find_concepts.fingerprint is None
    with pytest.raises(NotesiftError, match="already exists"):
        build_vocabulary(tmp_path / "t.csv", out)


def test_the_commands(umls, out):
    run = CliRunner().invoke
    built = run(app, ["vocab", "build", str(umls), "-o", str(out), "--source", "MSH", "--type", "T047"])
    assert "1 terms for 1 concepts" in built.output
    shown = run(app, ["vocab", "show", "zorvic lung disease", "fever", "--vocab", str(out)])
    assert "C9000001" in shown.output and "not in the vocabulary" in shown.output


def test_look_up_knows_every_term_that_annotate_finds(tmp_path):
    (rules := tmp_path / "terms.toml").write_text(
        '[[terms]]\nid = "wet"\nmeans = "pulmonary edema"\nphrases = ["wet lung"]\n'
        '[[terms]]\nid = "hidden"\nignore = true\nphrases = ["sepsis"]\n'
    )
    found = look_up(["DNR", "dnr/dni", "Hospice", "PE", "wet lungs", "sepsis", ""], rules=[rules])
    assert [concept and concept.id for concept in found] == [
        "dnr",
        "dnr_dni",
        "hospice",
        *(concept.id for concept in look_up(["pulmonary embolism", "pulmonary edema"])),
        None,
        None,
    ]
