import pytest


@pytest.mark.parametrize(
    "markup",
    [
        "No fever. |Has a cough.|Seen by Dr. Example today.",
        "The radiograph taken this morning shows no sign of any pleural\neffusion or edema.",
        "THE RADIOGRAPH TAKEN THIS MORNING SHOWS NO SIGN OF ANY PLEURAL\nEFFUSION OR EDEMA.",
        "We talked for an hour about the options, and he will stay Full\nCode.",
        "Denies chest\npain",
        "no rash\n|cough since Monday",
        "- no rash\n|- cough\n|* fever",
        "1. No rash\n|2. Cough\n|3) Fever",
        "Cough: none\n|Wheezing: present",
        "No effusion\r\n \r\n|cardiomegaly",
        "Afebrile since [**2101-3-4**]. |Walked with Dr. [**Name. 2**] today.",
        "Mild ___. |No ___ or edema.",
        "Takes 2.5 mg p.o. b.i.d. for C. diff, e.g. at night.",
        "Stable (no pain.) |Home today.",
        "Admitted with ? pneumonia.",
    ],
)
def test_sentence_boundaries(pipeline, markup):
    segmentation = pipeline.parse_texts([markup.replace("|", "")]).segmentation
    assert [context.text for context in segmentation.build_contexts(segmentation.sentences)] == [
        sentence.strip() for sentence in markup.split("|")
    ]
