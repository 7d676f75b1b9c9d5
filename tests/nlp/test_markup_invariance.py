"""A note with markup has the labels and mentions of its clean text, at offsets into the note as given."""

import html
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import notesift

MODELS = ["goc", "followup", "findings", "icd9"]
LINES = [
    "",
    "FAMILY HISTORY:",
    "Glaucoma",
    "Code status:",
    "Full code",
    "Code status: DNR/DNI",
    "She doesn't want to be intubated.",
    "Spoke with the patient's daughter about goals of care & prognosis.",
    "Palliative care was consulted",
    "IMPRESSION:",
    "No pleural effusion",
    "Left pneumothorax",
    "1. Nodule of ~5 mm, BP <90 and HR >120.",
    "There is no evidence of",
    "pneumonia or edema.",
    "Follow up with Dr. [**Last Name 3**] on May 6 at 2:15 PM.",
    "Café-au-lait spots. Denies cough.",
]


def escape_rtf(text):
    text = re.sub(r"[\\{}]", r"\\\g<0>", text)
    return re.sub(r"[^\x00-\x7f]", lambda match: f"\\u{ord(match[0])}?", text)


def wrap_long_words(text, template):
    return re.sub(r"(?<![\w&*\[-])[A-Za-z]{7,}(?![\w*'-])", lambda match: template.format(match[0]), text)


def format_lines(text, template, separator=""):
    return separator.join(template.format(line) for line in html.escape(text).split("\n"))


CONVERTERS = {
    "html_br": lambda text: f"<html><head><style>p {{x: y}}</style></head><body>{format_lines(text, '{}', '<br/>\n')}",
    "html_div": lambda text: format_lines(text, '<div class="line">{}</div>', "\n"),
    "html_paragraphs": lambda text: "".join(
        f"<p>{format_lines(part, '{}', '<br>')}</p>" for part in text.split("\n\n")
    ),
    "html_inline": lambda text: re.sub(r"\b([a-z]{3})([a-z]{4,})", r"<b>\1</b>\2", html.escape(text)),
    "entities": lambda text: html.escape(text).replace(" ", "&nbsp;"),
    "rtf": lambda text: (
        r"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\f0\fs20 " + escape_rtf(text).replace("\n", "\\par\r\n") + "}"
    ),
    "markdown": lambda text: wrap_long_words(text, "**{}**"),
    "markdown_emphasis": lambda text: wrap_long_words(text, "_{}_"),
    "json": lambda text: json.dumps(text)[1:-1],
    "escaped_crlf": lambda text: text.replace("\n", r"\r\n"),
    "hl7_tilde": lambda text: text.replace("\n", "~"),
    "hl7_escapes": lambda text: text.replace("&", "\\T\\").replace("\n", "\\.br\\"),
    "mojibake": lambda text: text.replace("'", "\u2019").encode().decode("cp1252", "replace"),
    "apostrophes": lambda text: text.replace("'", "\xb4"),
    "terminal": lambda text: wrap_long_words(text, "\x1b[1;31m{}\x1b[0m"),
}


@pytest.mark.parametrize("kind", CONVERTERS)
@settings(max_examples=4)
@given(st.lists(st.lists(st.sampled_from(LINES), min_size=1, max_size=8), min_size=10, max_size=10))
def test_markup_preserves_labels_and_flags(pipeline, kind, notes):
    texts = ["Progress note\nSeen today.\n" + "\n".join(lines) for lines in notes]
    converted = list(map(CONVERTERS[kind], texts))
    for text, expected, actual in zip(
        converted, notesift.label(texts, MODELS), notesift.label(converted, MODELS), strict=True
    ):
        assert actual["labels"] == expected["labels"]
        for passages in (passages for evidence in actual["evidence"].values() for passages in evidence.values()):
            assert all(passage["text"] == text[passage["start"] : passage["end"]] for passage in passages)

    def list_mentions(texts):
        note_mentions = pipeline.parse_texts(texts).note_mentions
        return [[(m.text, m.concept, m.section, set(m.flags)) for m in mentions] for mentions in note_mentions]

    assert list_mentions(converted) == list_mentions(texts)
