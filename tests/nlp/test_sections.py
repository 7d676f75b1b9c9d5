import pytest


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Seen today. HPI: Cough. Plan: Rest.", [None, "present_illness", "assessment_and_plan"]),
        ("no fever PMH: gout", [None, "past_history"]),
        ("IMPRESSION\nNormal.", ["impression", "impression"]),
        ("Drug allergy: sulfa\nLatex\nHas the flu.", ["allergies", None]),
        ("The plan: rest.", [None]),
        ("FINDINGS: Stable.\nLUNGS: Clear.\n\nHEART: Normal.", ["findings"] * 3),
        ("INDICATION:\nCough.\n\nThe lungs are clear.", ["indication", "indication", None]),
        ("INDICATION: Cough. PORTABLE CHEST: Clear.", ["indication", None]),
    ],
)
def test_section_of_each_sentence(pipeline, text, expected):
    segmentation = pipeline.parse_texts([text]).segmentation
    actual = [context.section for context in segmentation.build_contexts(segmentation.sentences)]
    assert list(dict.fromkeys(actual)) == list(dict.fromkeys(expected))


def test_a_section_ends_with_its_note(pipeline):
    segmentation = pipeline.parse_texts(["Family History:", "Asthma."]).segmentation
    assert segmentation.sections.get_names(segmentation.sentences.start) == ["family_history", None]
