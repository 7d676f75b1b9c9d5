import base64
import gzip
import json
import zipfile

import pytest
from typer.testing import CliRunner

from notesift import NotesiftError, build_vocabulary, convert, label_file, rollup
from notesift.annotations.reader import read_annotations
from notesift.cli import app
from notesift.corpora.notes import open_notes
from notesift.corpora.tables import read_table

HL7 = (
    "MSH|^~\\&|RIS|A|EHR|A|20240116||ORU^R01|m1|P|2.5\rPID|1||p1^^^MRN\rPV1|1|I" + "|" * 17 + "e1\r"
    "OBR|1||acc1|71046^Chest|||202401151430-0500\r"
    "OBX|1|TX|71046&GDT||Heart \\T\\ lungs^ok~s\\p CABG w\\o \\H\\edema\\N\\||||||F\r"
    "OBX|2|NM|dose||3||||||F\rOBX|3|TX|71046&IMP||Pneumonia.||||||W\r"
    "OBX|4|FT|71046&IMP||No pneumonia.\\.br\\She is DNR.||||||F\r"
)
HL7_TEXT = "Findings: Heart & lungs^ok\ns\\p CABG w\\o edema\n\nImpression: No pneumonia.\nShe is DNR."
CDA = """<ClinicalDocument xmlns="urn:hl7-org:v3"><id root="1.2" extension="d1"/><code displayName="Consult"/>
<effectiveTime value="202401151430-0500"/><recordTarget><patientRole><id extension="p1"/></patientRole></recordTarget>
<componentOf><encompassingEncounter><id extension="e1"/></encompassingEncounter></componentOf>
<component><structuredBody><component><section><title>Problems</title><text><paragraph>No
  <content>pneumonia</content><content revised="delete"> or fever</content>.<br/>She is DNR.</paragraph>
<table><tr><td><paragraph>Gout</paragraph></td> <td>Resolved</td></tr></table><list><item> Rest</item></list></text>
<entry><text>Coded only</text></entry><component><section><title>Plan</title><text>Home.
  Walk.</text></section></component></section></component></structuredBody></component></ClinicalDocument>"""
CDA_TEXT = "Problems:\nNo pneumonia.\nShe is DNR.\nGout\tResolved\n- Rest\n\nPlan:\nHome.\nWalk."


def encode_attachment(text, content_type="text/plain", charset="utf-8"):
    return {"contentType": content_type, "data": base64.b64encode(text.encode(charset)).decode()}


def build_resource(*attachments, **elements):
    return {
        "resourceType": "DocumentReference",
        "id": "n1",
        "subject": {"reference": "https://ehr.example/fhir/Patient/p1/_history/2"},
        "context": {"encounter": [{"reference": "urn:uuid:e1"}]},
        "date": "2024-01-15T14:30:00-05:00",
        "content": [{"attachment": item} for item in attachments or [encode_attachment("She is DNR.")]],
    } | elements


def build_bundle(*resources):
    return {"resourceType": "Bundle", "entry": [{"resource": resource} for resource in resources]}


def write_file(directory, name, content):
    (directory / name).write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
    return directory / name


def read_notes(path):
    with open_notes(path) as notes:
        return [(note.note_id, note.error or note.text) for note in notes]


EXPORTS = {
    "bulk.ndjson.gz": (json.dumps(build_resource()) + '\n{"resourceType": "Patient"}\n', "She is DNR."),
    "resource.json": (json.dumps(build_resource(), indent=1), "She is DNR."),
    "bundle.json": (json.dumps(build_bundle(build_bundle(build_resource())), indent=1, sort_keys=True), "She is DNR."),
    "minified.json": (json.dumps(build_bundle(build_resource(description="x" * 900_000))), "She is DNR."),
    "array.json": (json.dumps([build_resource()]), "She is DNR."),
    "oru.hl7": (HL7, HL7_TEXT),
    "batch.txt": (f"FHS|^~\\&\rBHS|^~\\&\r{HL7}BTS|1\rFTS|1".replace("\r", "\r\n"), HL7_TEXT),
    "mllp.dat": (f"\x0b{HL7}\x1c\r", HL7_TEXT),
    "ccda.xml": (CDA, CDA_TEXT),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_converted_labelled_and_rolled_up(tmp_path, name):
    source = write_file(tmp_path, name, EXPORTS[name][0])
    convert(source, tmp_path / "notes.parquet")
    row = read_table(tmp_path / "notes.parquet")[["patient_id", "encounter_id", "note_datetime", "text"]]
    assert row.to_numpy().tolist() == [["p1", "e1", "2024-01-15T14:30:00-05:00", EXPORTS[name][1]]]
    label_file(source, tmp_path / "labels.csv", "goc")
    table = rollup(tmp_path / "labels.csv", notes=source, by="admission").table
    assert table[["encounter_id", "goc_LIM_any"]].to_numpy().tolist() == [["e1", 1]]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr(name.removesuffix(".gz"), EXPORTS[name][0])
    assert read_notes(tmp_path / "export.zip") == read_notes(source)


PDF = encode_attachment("%PDF-1.7", "application/pdf")


@pytest.mark.parametrize(
    ("attachments", "expected"),
    [
        ([encode_attachment("Café", 'Text/Plain; charset="windows-1252"', "cp1252")], "Café"),
        ([PDF, encode_attachment("<p>a</p>", "text/html")], "<p>a</p>"),
        ([encode_attachment("<p>a</p>", "text/html"), encode_attachment("a"), encode_attachment("b")], "a\n\nb"),
        ([encode_attachment(CDA, "application/xml")], CDA_TEXT),
        ([PDF], "The attachment is application/pdf"),
        ([PDF | {"contentType": "text/plain"}], "The attachment is a PDF"),
        ([{"contentType": "text/plain", "url": "Binary/1"}], "The attachment has no data, at most a URL"),
        ([encode_attachment("a"), {"contentType": "text/plain", "url": "Binary/1"}], "a"),
        ([{"contentType": "text/plain", "data": "a*"}], "The attachment's data is not valid base64"),
        ([encode_attachment("Café", charset="cp1252")], "The attachment is not text in its declared charset"),
    ],
)
def test_fhir_attachments(tmp_path, attachments, expected):
    [(_, text)] = read_notes(write_file(tmp_path, "n.ndjson", json.dumps(build_resource(*attachments))))
    assert text.startswith(expected) if expected.startswith("The attachment") else text == expected


def test_convert_lists_failures_and_skips_withdrawn_notes(tmp_path):
    report = {"resourceType": "DiagnosticReport", "id": "r1", "conclusion": "- Clear."}
    bundle = build_bundle(build_resource(PDF), build_resource(docStatus="entered-in-error"), report)
    source = write_file(tmp_path, "bundle.json", json.dumps(bundle))
    result = CliRunner().invoke(app, ["convert", str(source), "-o", str(tmp_path / "notes.csv")])
    assert result.exit_code == 3
    assert "Skipped 1 note marked as withdrawn" in result.output
    assert "gained a leading apostrophe: 1" in result.output
    assert read_notes(tmp_path / "notes.csv") == [("r1", "'- Clear.")]
    assert read_table(tmp_path / "notes.csv.errors.csv")["note_id"].tolist() == ["n1"]


def test_hl7_orders_documents_and_cancellations(tmp_path):
    header = "MSH|^~\\&|||||20240116||MDM^{}|{}|P|2.5\nTXA|1|DS\nOBX|1|ED|||^text^plain^Base64^SG9tZS4=||||||F\n"
    content = HL7 + "OBR|2\rOBX|1|RP|||ref||||||F\r" + header.format("T02", "m2") + header.format("T11", "m3")
    assert read_notes(write_file(tmp_path, "feed.hl7", content)) == [
        ("m1-1", HL7_TEXT),
        ("m1-2", "The attachment has no data, at most a URL, which is never fetched."),
        ("m2", "Home."),
    ]


def test_a_json_array_of_rows(tmp_path):
    rows = [{"id": 12345678901234567890123, "text": "a", "entry": [{"b": 1.5}]}, {"id": 7.0, "text": "é"}]
    assert read_notes(write_file(tmp_path, "n.json", json.dumps(rows))) == [
        ("12345678901234567890123", "a"),
        ("7", "é"),
    ]


def test_a_directory_and_its_zip_give_the_same_notes(tmp_path):
    files = {"a.txt": "a", "a.html": "<p>b</p>", "c.rtf": r"{\rtf1 c}", "d.xml": CDA, "e.xml": "<n><a>x</a>y</n>"}
    files |= {"f.hl7": HL7, "g.json": '{"version": 1}', "h.pdf": "%PDF-"}
    (directory := tmp_path / "notes").mkdir()
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        for name, content in files.items():
            archive.write(write_file(directory, name, content), name)
    expected = {"a.html": "<p>b</p>", "a.txt": "a", "c": r"{\rtf1 c}", "d": CDA_TEXT, "e": "x\ny", "m1": HL7_TEXT}
    for source in (directory, tmp_path / "notes.zip"):
        assert read_notes(source) == list(expected.items())
        assert convert(source, tmp_path / "out.jsonl", overwrite=True).remarks[0].endswith("not read: 2.")


MALFORMED_FILES = [
    ("n.json", '[{"text": "a"},\n{"text": "secret', "line 2: this is not valid JSON, or the file is truncated"),
    ("n.json", '[{"text": "a"},\n"secret"]', "line 2: this is not a JSON object"),
    ("n.json", "[" * 100_000, "line 1: the JSON is nested more than 200 deep"),
    ("n.jsonl", '{"text":' + "[" * 1_000_000, "line 1: the JSON is nested too deeply"),
    ("n.ndjson", json.dumps(build_resource(content="secret")), "line 1: this is not a FHIR R4 resource"),
    ("n.ndjson", '{"resourceType": "Patient"}', "holds no notes. FHIR resources other than"),
    ("n.hl7", HL7[:-20], "line 8: .* seems truncated"),
    ("n.hl7", f"BHS|^~\\&\r{HL7}", "line 9: the file ends before its BTS"),
    ("n.hl7", f"BHS|^~\\&\r{HL7}BTS|2\r", "line 10: BTS-1 differs"),
    ("n.hl7", f"{HL7}secret text\r", "line 9: this is not a segment"),
    ("n.xml", CDA[:-30], "not well-formed.*line 8"),
    ("n.xml", "<a>" * 100_000, "line 1: elements are nested more than 200 deep"),
    ("n.xml", '<!DOCTYPE a [<!ENTITY b SYSTEM "secret.txt">]><a>&b;</a>', "line 1: .* DTD entity"),
    ("n.xml", '<!DOCTYPE a SYSTEM "secret.dtd"><a>&b;</a>', "line 1: .* DTD entity"),
]


@pytest.mark.parametrize(("name", "content", "message"), MALFORMED_FILES, ids=[case[2] for case in MALFORMED_FILES])
def test_errors_give_the_position_without_note_text(tmp_path, name, content, message):
    with pytest.raises(NotesiftError, match=message) as error_info:
        read_notes(write_file(tmp_path, name, content))
    assert "secret" not in str(error_info.value)


@pytest.mark.parametrize(
    ("name", "prefix"), [("n.ndjson", '{"text": "'), ("n.json", '[{"text": "'), ("n.hl7", HL7), ("n.xml", "<a>")]
)
def test_an_oversized_record_is_rejected(tmp_path, monkeypatch, name, prefix):
    for module in ("source", "json_stream", "xml_tree"):
        monkeypatch.setattr(f"notesift.corpora.formats.{module}.MAX_RECORD_SIZE", 500_000)
    with pytest.raises(NotesiftError, match=r"line \d+: .* exceeds 500,000"):
        read_notes(write_file(tmp_path, name, prefix + "a" * 2_000_000))


def test_a_knowledge_base_as_a_json_array(tmp_path):
    entities = [{"concept_id": "C0015967", "canonical_name": "Fever", "aliases": ["pyrexia"], "types": ["T184"]}]
    source = write_file(tmp_path, "kb.json", json.dumps(entities, indent=1))
    assert build_vocabulary(source, tmp_path / "kb.vocab").terms == 2


def test_term_names_match_in_any_case_and_normal_form(tmp_path):
    rows = "term,id,name,type\nFever,1,Fever,finding\nFEVER,1,FEVER,Finding\nmd,2,Ménière,\n"
    rows += "hydrops,2,Me\u0301nie\u0300re,\n"
    assert build_vocabulary(write_file(tmp_path, "t.csv", rows), tmp_path / "t.vocab").types == {
        "finding": 1,
        "term": 1,
    }


def test_a_full_width_digit_is_a_judgement(tmp_path):
    source = write_file(tmp_path, "gold.csv", "text,LIM,HOS\na,\uff11,0\nb,0,1\n")
    assert [set(note.labels) for note in read_annotations(source).notes] == [{"LIM"}, {"HOS"}]


@pytest.mark.parametrize("name", ["bundle.json", "feed.hl7"])
def test_a_run_resumes_once_a_truncated_export_is_complete(tmp_path, monkeypatch, name):
    monkeypatch.setattr("notesift.corpora.batching.MAX_BATCH_NOTES", 2)
    content = HL7 * 30 if name == "feed.hl7" else json.dumps(build_bundle(*[build_resource()] * 30), indent=1)
    source = write_file(tmp_path, name, content[:-20])
    with pytest.raises(NotesiftError, match=r"truncated.*are kept"):
        label_file(source, tmp_path / "labels.csv", "goc")
    run = label_file(write_file(tmp_path, name, content), tmp_path / "labels.csv", "goc")
    assert run.resumed_notes > 0
    assert read_table(run.output)["goc_LIM"].tolist() == ["1"] * 30


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("There is no <b><i>Pneumonia</i></b>, or <term>CHF</term>.", "There is no Pneumonia, or CHF."),
        ("<p><b>No</b> <b>Pneumonia</b> </p><p>Cough</p>", "No Pneumonia\nCough"),
        ("No fever <br/>Cough <p>Rash</p>", "No fever\nCough\nRash"),
        ("Impression<text>Normal</text>", "Impression\nNormal"),
        ("<smoker>No</smoker> <text>Fever</text>", "No\nFever"),
    ],
)
def test_inline_xml_elements_do_not_break_lines(tmp_path, markup, expected):
    (tmp_path / "a.xml").write_text(f"<note>{markup}</note>")
    assert read_notes(tmp_path) == [("a", expected)]


@pytest.mark.parametrize("suffix", [".txt", ".html", ".rtf", ".xml", ".hl7", ".ndjson"])
def test_note_files_beside_parquet_parts_are_not_skipped(tmp_path, suffix):
    (tmp_path / "part.parquet").touch()
    (tmp_path / f"a{suffix}").write_text("No fever.")
    with pytest.raises(NotesiftError, match=f"holds both {suffix} and .parquet"):
        read_notes(tmp_path)
