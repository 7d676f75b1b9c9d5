import pytest

from notesift.terminology import icd


@pytest.mark.parametrize(
    ("given", "dotted"),
    [("486", "486"), ("59370", "593.70"), ("v1302", "V13.02"), ("E8497", "E849.7"), (" 038.9 ", "038.9")],
)
def test_format_icd9_inserts_the_dot(given, dotted):
    assert icd.format_icd9(given) == dotted


def test_a_procedure_has_its_dot_after_two_digits():
    assert icd.format_icd9("3961", "procedure") == "39.61"
    assert icd.get_title("3961", "procedure").startswith("Extracorporeal circulation")


def test_every_code_round_trips_and_has_a_titled_category():
    for code in icd.load_titles():
        assert icd.format_icd9(icd.strip_dot(code)) == code
        assert icd.get_category(code) in icd.load_titles()


def test_titles_of_billable_codes_and_of_the_headings_above_them():
    assert icd.get_title("486") == "Pneumonia, organism unspecified"
    assert icd.get_title("428") == "Heart failure"
    assert icd.get_title("38600").startswith("Ménière")
    assert icd.get_title("486.1") is None


def test_validity():
    assert icd.is_valid("780.6") and not icd.is_billable("780.6")
    assert icd.is_billable("78060") and icd.is_billable("486")
    assert sum(map(icd.is_billable, icd.load_titles())) == 14_567
    assert not any(map(icd.is_valid, ["48.6", "486.1", "J18.9", "", "38"]))


def test_equivalents_have_the_approximate_flag():
    assert icd.to_icd10("001.0") == [icd.Equivalent("A00.0", False, 0, 0)]
    assert icd.to_icd10("486") == [icd.Equivalent("J18.9", True, 0, 0)]
    assert [entry.code for entry in icd.to_icd9("e78.5")] == ["272.4"]
    assert icd.to_icd10("428") == []


def test_a_combination_names_its_scenario_and_choices():
    assert {(entry.code, entry.scenario, entry.choice) for entry in icd.to_icd9("R65.21")} == {
        ("995.92", 1, 2),
        ("785.52", 1, 1),
    }
