"""Rich Text Format, as a document or as a fragment without its header."""

import re
from collections.abc import Iterator

from notesift.nlp.edits import Edit

_SIGNATURE = re.compile(r"\\(?:rtf\d|(?<!:\\)(?:pard?|line|tab|b0|fs\d\d)(?=[ \r\n}]|\\[a-z]+\d* |$))")
_TOKEN = re.compile(
    r"\\(?P<word>[a-z]{1,32})(?P<number>-?\d{1,10})? ?|\\'(?P<byte>[0-9a-fA-F]{2})|\\(?P<symbol>\r\n|.)|[{}]|[\r\n]+",
    re.DOTALL,
)
_REPLACEMENTS = (
    dict.fromkeys(("par", "line", "row", "page", "sect", "\n", "\r", "\r\n"), "\n")
    | dict.fromkeys(("~", "emspace", "enspace"), " ")
    | {"tab": "\t", "cell": "\t", "bullet": "•", "emdash": "—", "endash": "\u2013", "_": "-"}
    | {"lquote": "'", "rquote": "'", "ldblquote": '"', "rdblquote": '"', "\\": "\\", "{": "{", "}": "}"}
)
_HIDDEN_DESTINATIONS = frozenset(
    {"*", "fonttbl", "colortbl", "stylesheet", "info", "pict", "object", "fldinst", "listtable", "revtbl"}
)
_HIDDEN_FORMATS = frozenset({"v", "strike", "deleted"})


def find_rtf_edits(text: str) -> Iterator[Edit]:
    if not _SIGNATURE.search(text):
        return
    # The state of the current group: the control word that hides its text, and the length of a `\u` fallback.
    hidden_by, fallback_length = None, 1
    stack: list[tuple[str | None, int]] = []
    offset = skip_count = 0
    for match in _TOKEN.finditer(text):
        text_length = match.start() - offset
        if removed_length := text_length if hidden_by else min(skip_count, text_length):
            yield offset, offset + removed_length, ""
        skip_count, offset = max(skip_count - text_length, 0), match.end()
        name, number, replacement = match["word"] or match["symbol"], match["number"], ""
        if match[0] == "{":
            stack.append((hidden_by, fallback_length))
        elif match[0] == "}":
            hidden_by, fallback_length = stack.pop() if stack else (None, 1)
            skip_count = 0
        elif match["byte"] and skip_count:
            skip_count -= 1
        elif match["byte"]:
            replacement = bytes.fromhex(match["byte"]).decode("cp1252", "replace")
        elif name == "u" and number:
            code_point, skip_count = int(number) % 0x10000, fallback_length
            replacement = "" if 0xD800 <= code_point < 0xE000 else chr(code_point)
        elif name == "uc" and number:
            fallback_length = max(int(number), 0)
        elif hidden_by in _HIDDEN_FORMATS and (name == "plain" or (name, number) == (hidden_by, "0")):
            hidden_by = None
        elif (name in _HIDDEN_DESTINATIONS and stack) or (name in _HIDDEN_FORMATS and number != "0"):
            hidden_by = hidden_by or name
        elif name:
            replacement = _REPLACEMENTS.get(name, "")
        elif not stack and not text.endswith(("\\par", "\\par ", "\\line", "\\line "), 0, match.start()):
            continue  # a line break outside a document is text
        yield *match.span(), "" if hidden_by else replacement
    if removed_length := min(skip_count, len(text) - offset):
        yield offset, offset + removed_length, ""
