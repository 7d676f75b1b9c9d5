import re
from pathlib import Path

import pytest

from notesift import annotate
from notesift.nlp.patterns import FLAGS

SPAN_MARKUP = re.compile(r"\[([^\[\]|]+)\|([\w-]*)\]")
LINES = Path(__file__).with_name("mention_cases.txt").read_text(encoding="utf-8").splitlines()
CASES = [line.replace("\\n", "\n") for line in LINES if line and not line.startswith("#")]


@pytest.mark.parametrize("markup", CASES)
def test_mention_has_expected_flags_at_original_offsets(markup):
    mentions = annotate(SPAN_MARKUP.sub(r"\1", markup))
    for match in SPAN_MARKUP.finditer(markup):
        start = len(SPAN_MARKUP.sub(r"\1", markup[: match.start()]))
        actual = [
            "".join(letter for flag, letter in zip(FLAGS, "nuphf", strict=True) if mention[flag])
            for mention in mentions
            if mention["start"] < start + len(match[1]) and mention["end"] > start
        ]
        assert actual == ([] if match[2] == "-" else [match[2]])
