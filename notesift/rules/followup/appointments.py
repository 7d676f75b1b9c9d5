"""The parts of an appointment, as notes write them: which day, what time, and with whom or where."""

import re
from typing import NamedTuple

from notesift.nlp.segmentation import SpanContext

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b\.?"
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_ORDINAL_WORD = (
    r"(?:(?:twenty|thirty)[\s-])?"
    r"(?:first|second|third|(?:four|six|seven|nin|ten|eleven|twelf|fif|eigh|twentie|thirtie|[a-z]{3,5}teen)th)"
)
_ORDINAL = rf"{_DAY}(?:st|nd|rd|th)"
_HOUR_WORD = r"(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)"
_HOUR = rf"(?:1[0-2]|0?[1-9]|{_HOUR_WORD})"
_HALF_DAY = r"(?:[ap]\.\s?m\b\.?|[ap]m\b|in\s+the\s+(?:morning|afternoon|evening))"
_PLACEHOLDER = r"(?:\[\*\*[^\]]{0,60}\]|_{2,})"
_FIELD = "(?:date|day|time|when|where|with|who|provider|department|dept|location|clinic|name|specialty|address|phone)"
_WORD_START = r"(?<!\w)"
_NAME = rf"(?:{_PLACEHOLDER}|(?!(?:on|at|in|and|for)\b)(?-i:[A-Z])\w*(?:['\u2019-]\w\w+)?)"


def _compile_with_prefilter(start: str, source: str) -> re.Pattern[str]:
    """One cheap test of where a match may start, before all the alternatives, makes a search several times faster."""
    return re.compile(rf"{start}(?:{source})", re.VERBOSE | re.IGNORECASE)


TIME = _compile_with_prefilter(
    rf"\b(?=\d|(?=[efhmnoqst][aehilnouw])(?:{_HOUR_WORD}|noon|midday|half|quarter))",
    rf"""(?<![/.])(?<!\d:)(?:
      {_HOUR} (?:[:.]?[0-5]\d | \ (?:15|30|45))? \s* (?:{_HALF_DAY} | o['\u2019]?\s?clock(?!\s+position) | noon\b)
    | (?:1[0-2]|0?[1-9]) (?:\.?[0-5]\d)? (?-i:[ap])\b | (?:1[0-2]|0?[1-9]) [0-5]\d [ap]\b
    | (?:[01]?\d|2[0-3]) [:h] [0-5]\d (?::00)? (?:[ap]\b)? (?![\d:])
    | (?:[01]\d|2[0-3]) [0-5]\d \s? (?:hrs?|hours|h)\b
    | (?:(?<=at\s)|(?<=@\s)|(?<=@)|(?<=time:\s)) (?:(?:[01]?\d|2[0-3])\.?[0-5][05] | {_HOUR}[ap])
      \b (?![-/]|\s+(?:mg|mcg|units|(?:\w+\s+){{1,2}}(?:st|street|ave|avenue|road|rd|drive|blvd|way)\b))
    | (?:(?<=/\d\d\s)|(?<=/\d\s)|(?<=/\d{{4}}\s)|(?<=\d\s\s)|(?<=\d\s\s\s)|(?<=\d,\s)|(?<=\d[a-z]{{2}},\s))
      (?:0[7-9]|1[0-8])[0-5][05] \b (?!\s+(?:mg|mcg|units|ml|(?-i:[A-Z][a-z]+)\s+(?:st|street|ave|avenue|road|rd)\b))
    | (?<=at\s) (?:[01]?\d|2[0-3])h\b
    | (?:(?<=\t)|(?<=\|\s)|(?<=\|)) (?:0[7-9]|1[0-8])[0-5][05] (?=\ ?(?:[\t|\r\n]|$))
    | (?<=\d{{4}},\s) (?:0?[7-9]|1[0-8])\.[0-5][05]\b
    | (?:(?<=/\d\sat\s)|(?<=/\d\d\sat\s)|(?<=\d\s@\s)) {_HOUR} (?=\s*(?:[.,;](?!\d)|with\b|$))
    | \d\d(?<=\d{{4}}-\d\d-\d\d) T (?P<part>(?:[01]\d|2[0-3]):[0-5]\d)
    | noon\b | midday\b | (?:half|quarter)\s+(?:past|to)\s+{_HOUR}\b | (?<=at\s)half\s+{_HOUR_WORD}\b
    | {_HOUR}[\s-](?:thirty|fifteen|forty-five)\b
    )""",
)
_DATE = _compile_with_prefilter(
    r"(?<!\w)(?=[\d\[_]|[adfjmnos][aceopu][bcglnprtvy]|the\s|[a-z-]{3,14}\sof\s)",
    rf"""\[\*\*(?:\d+[-/]\d+(?:-\d+)?|(?:month|date)[^\]]{{0,40}})\*\*\]
    | \d{{4}}-\d\d-\d\d(?=T\d\d:)
    | (?<![/.-])(?<!\d:)(?:
        \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?(?P<mark>[-/.])\d\d?(?P=mark)(?:\d{{4}}|\d\d) | {_DAY}/{_DAY}
      | (?<=on\s){_DAY}-{_DAY} | {_DAY}[a-z]{{3}}(?<!\dtab)\d\d(?:\d\d)?
      | {_MONTH}[\s-]*(?:the\s+)?(?:{_ORDINAL}|{_DAY}|{_ORDINAL_WORD})(?:,?\s+(?:19|2[01])\d\d)?
      | {_ORDINAL_WORD}\s+of\s+{_MONTH}
      | (?:{_ORDINAL}|{_DAY})[\s-]*(?:of\s+)?{_MONTH}(?:[\s,-]+(?:19|2[01])\d\d|-\d\d)? | the\s+{_ORDINAL}(?!\s+floor)
      ) (?![\w:]|[-/]\d|\s+(?:weeks?|days?|months?|tabs?|tablets?)\b)
    | (?:(?<=\bon\s)|(?<=day\s)|(?<=day,\s)|(?<=date:\s)|(?<=when:\s)|(?<=time:\s)|(?<=time:)) _{{2,}}
    | (?<!dr\.\s)(?<!dr\s)(?<!with\s)(?<!_) _{{2,}} (?=,?\s+(?:at\s+|@\s*)?\d\d?(?::|\s*[ap]\.?m))""",
)
_NAMED_DAY = _compile_with_prefilter(
    r"\b(?=[fmstw])", r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|tomorrow|mon|tues?|wed|thu(?:rs?)?|fri)\b"
)
_CLINICIAN = _compile_with_prefilter(
    _WORD_START,
    rf"""\b(?:drs?|doctor|prof|professor|(?<=with\s)(?:mr|ms|mrs|miss|nurse|sister)|np|pa)\b\.?\s*{_NAME}(?:\ {_NAME})?
    | (?=(?-i:[A-Z\[_])){_NAME}(?:\ {_NAME})?,?\s+
      (?-i:M\.?D|D\.?O|N\.?P|PA(?:-C)?|RN|APRN|[CDF]NP|CNM|DPM|DDS|PhD|PharmD|LI?CSW|RD)\b
    | \b(?:(?<=with\s)|(?<=with:\s)|(?<=provider:\s)|(?<=see\s))
      (?:me\b|us\b|myself|(?!(?-i:[A-Z]{{2}})){_NAME}(?:\ {_NAME})?)
    | (?:(?<=\|\ )|(?<=\t)) (?!{_MONTH}|{_FIELD}|follow|appoint|\w+day) (?-i:[A-Z][a-z]+)(?=\ ?(?:[|\t\r\n]|$))
    | (?-i:[A-Z]{{3,}},[A-Z]{{2,}})
    | \b(?:pcp|gp|pmd|primary\s+care|surgeon|physician|doctor|midwife|nurse|therapist|dentist|dietitian|educator
      | np|provider|specialist|pharmacist|counsell?or|consultant|registrar|optometrist|social\s+worker|team
      | (?=\w{{6,}}+(?<=[nt]))\w+(?:ologist|iatrist|ician|pedist))\b""",
)
_PLACE = _compile_with_prefilter(
    _WORD_START,
    r"""\[\*\*(?:hospital|location)[^\]]{0,40}\]
    | (?<![\w'])(?:(?!(?:the|in|at|to|our|my|his|her|your|a|for|with|up|and|by|of|call|see)\b)[a-z]+\ ){0,2}
      (?=[abcdhiopsu][aefnorsul])(?:clinic|office|cent(?:er|re)|hospital|department|dept|practice|institute|associates|services|building|suite
        | outpatients?|unit|surgery|pavilion|campus|service|program|programme)\b(?!(?<=department):|(?<=building):)
    | (?<=:\s) (?:(?<=department:\s)|(?<=location:\s)) [^\r\n]{2,40}
    | \b(?:(?=\w{6,}+(?<=[sy]))\w+(?<!path)(?<!radi)(?:ology|iatry|iatrics|pa?edics)
      | ortho|cards|neuro|heme|onc|pulm|rheum|derm|endo(?:crine)?|pulmonary|renal|vascular|ent|gi|ob|gyn
      | medicine|physio\w*|therapy|infectious\s+diseases?|wound\s+care|here)\b
    | (?:(?<=\bat\s)|(?<=\bat\sthe\s)) (?-i:[A-Z][a-z]+(?:\ [A-Z][a-z]+){1,3})""",
)
VISIT = _compile_with_prefilter(
    _WORD_START,
    rf"""{_CLINICIAN.pattern} | {_PLACE.pattern}
    | \b(?:in|within|next)\s+(?:\S+\s+){{0,3}}(?:day|week|wk|month|year)s?\b
    | (?<=:)\s*[\d-]+\s*(?:days?|weeks?|wks?|months?|mos?|years?)\b | \bas\s+scheduled""",
)
"""Matches in a line under a follow-up heading that describes a visit."""

_MAX_LIST_LENGTH, _MAX_ENTRY_LENGTH = 1500, 160
_FORM_LINE = re.compile(rf"\W? ?{_FIELD}[\w /]{{0,12}}:", re.IGNORECASE)
_NEXT_HEADING = re.compile(
    rf"\n[ \t\r]*\n[ \t]*(?!{_FIELD}|appointment)(?:[a-z][a-z /]{{2,40}}:[ \r]*\n|#|code\b)", re.IGNORECASE
)
_NEXT_ITEM = re.compile(rf"\n[ \t\r]*(?:\n|[-*•#](?! ?{_FIELD}:)|\d\d?[.)]\s|\[ ?\])", re.IGNORECASE)
_NAME_ITEM = re.compile(r"\s*[-*•]?(?: ?[A-Z][a-z]+\.?){1,3}\s*")
"""A list item or paragraph that holds only a name, which belongs to the date and time in the next item."""
_FULL_STOP = re.compile(r"(?<=[a-z]{4})\.\s")

Span = tuple[int, int]


class Appointment(NamedTuple):
    """The offsets of the parts that were found."""

    date: Span | None
    time: Span | None
    clinician: Span | None
    place: Span | None


def get_match_span(match: re.Match[str]) -> Span:
    """A part that begins inside a word, as the time of `2151-08-04T14:30` does, is in the group `part`."""
    return match.span("part" if match.lastgroup == "part" else 0)


def read_appointment(context: SpanContext, time: Span | None = None) -> Appointment:
    """Find the parts nearest to `context` in its sentence and, given a `time`, in the rest of its list entry."""
    text, sentence = context.note_text, (context.passage_start, context.passage_end)
    scopes = [sentence, _get_entry_bounds(context)] if time else [sentence]

    def find_nearest(pattern: re.Pattern[str]) -> Span | None:
        for scope in scopes:
            if spans := list(map(get_match_span, pattern.finditer(text, *scope))):
                return min(spans, key=lambda span: max(span[0] - context.start, context.start - span[1]))
        return None

    date = find_nearest(_DATE) or find_nearest(_NAMED_DAY)
    return Appointment(date, time or find_nearest(TIME), find_nearest(_CLINICIAN), find_nearest(_PLACE))


def find_list_end(heading: SpanContext) -> int:
    """The offset at which the list under `heading` ends."""
    limit = heading.end + _MAX_LIST_LENGTH
    boundary = _NEXT_HEADING.search(heading.note_text, heading.end, limit)
    return boundary.start() if boundary else limit


def find_entry_end(context: SpanContext) -> int:
    """The offset at which the list item or paragraph ends."""
    limit = context.passage_end + _MAX_ENTRY_LENGTH
    boundary = _NEXT_ITEM.search(context.note_text, context.passage_end, limit)
    return boundary.start() if boundary else limit


def _get_entry_bounds(context: SpanContext) -> Span:
    """Extend to the previous sentence of the list item or paragraph; in a form, to the adjacent lines."""
    text, start, end = context.note_text, context.passage_start, context.passage_end
    on_form = _FORM_LINE.match(text, start)
    entry_start = max(start - _MAX_ENTRY_LENGTH, 0)
    item_starts = [item.start() for item in _NEXT_ITEM.finditer(text, entry_start, end) if item.end() <= start + 3]
    if len(item_starts) > 1 and _NAME_ITEM.fullmatch(text, *item_starts[-2:]):
        item_starts.pop()
    entry_start = max(item_starts, default=entry_start)
    if on_form or text[end - 1] != ".":
        return entry_start, find_entry_end(context)
    return max(
        (period.end() for period in _FULL_STOP.finditer(text, entry_start, max(start - 3, 0))), default=entry_start
    ), end
