import pytest

from notesift.terminology import icd10


@pytest.mark.parametrize(
    ("code", "is_valid", "is_billable"),
    [
        ("J18.9", True, True),
        ("j189", True, True),
        ("K85.9", True, False),
        ("S72.142", True, False),
        ("S72.142A", True, True),
        ("T14.8XXA", True, True),
        ("C44.1021", True, True),
        ("S72.142Z", False, False),
        ("S06.5X7D", False, False),
        ("J1.89", False, False),
        ("", False, False),
    ],
)
def test_validity_and_billability(code, is_valid, is_billable):
    assert (icd10.is_valid(code), icd10.is_billable(code)) == (is_valid, is_billable)


def test_title_includes_the_seventh_character():
    title = "Displaced intertrochanteric fracture of left femur, initial encounter for closed fracture"
    assert icd10.get_title("S72142A") == icd10.load_titles()["S72.142A"] == title


def test_excludes1_applies_to_descendants_and_ranges():
    assert icd10.has_excludes1("K81.0", "K80.20")
    assert icd10.has_excludes1("E11.9", "E10.9")
    assert not icd10.has_excludes1("J18.9", "J90")
