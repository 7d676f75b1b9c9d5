import random
import re

import pytest

from notesift import NotesiftError
from notesift.nlp.patterns import expand_phrase, read_rules
from notesift.rules.schema import RuleFile

RULE = '[[rules]]\nid = "r"\nlabel = "L"\n'


def test_expand_phrase():
    assert expand_phrase("(the)? {pet} (ran|sat (down)?)", {"pet": ["cat"]}) == [
        "the cat ran", "the cat sat down", "the cat sat", "cat ran", "cat sat down", "cat sat",
    ]  # fmt: skip
    assert expand_phrase(r"\(-\) ?", {}) == ["(-) ?"]


def compile_condition(directory, tables, source):
    (directory / "r.toml").write_text(f"{tables}\n{RULE}phrases = ['a']\nafter = '''{source}'''")
    return read_rules(directory / "r.toml", RuleFile).rules[0].after


@pytest.mark.parametrize(
    ("source", "matched", "unmatched"),
    [
        ("{size} {pet}", "big cat", "big"),
        ("{sized}{2}", "big catsmall dog", "big cat"),
        ("\n  one[ ]\n    two\n  |three", "one two", "onetwo"),
        (" a", " a", "a"),
        ("\n  a", "a", "  a"),
        (r"(a|b)\1", "aa", "ab"),
        (r"\([(](x)[]()]", "((x(", "((x?"),
    ],
)
def test_macros_and_multiline_regexes(tmp_path, source, matched, unmatched):
    tables = "[lists]\npet = ['cat', 'dog']\n[parts]\nsize = ['big', 'small']\nsized = '{size} (cat|dog)'"
    pattern = compile_condition(tmp_path, tables, source)
    assert pattern.fullmatch(matched)
    assert not pattern.fullmatch(unmatched)


def test_a_list_matches_its_longest_entry(tmp_path):
    rng = random.Random(0)
    for _ in range(50):
        entries = [" ".join(rng.choices(["a", "ab", "b", "a.b"], k=rng.randint(1, 3))) for _ in range(8)]
        text = " ".join(rng.choices(["a", "ab", "b", "a.b", "axb"], k=30))
        alternation = "|".join(map(re.escape, sorted(entries, key=len, reverse=True)))
        assert compile_condition(tmp_path, f"[lists]\nx = {entries}", "{x}").findall(text) == re.findall(
            rf"\b(?:{alternation})\b", text
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RULE + 'phrases = ["a"]\nbefor = "x"', "rules entry 1 befor: unknown key"),
        (RULE + 'phrases = ["{nothing}"]', "no list named 'nothing'"),
        (RULE + 'phrases = ["a"]\nafter = "("', "not a regular expression"),
        (RULE + 'phrases = ["a"]\nunless = ["negative"]', "unless"),
        (RULE, "requires phrases or concepts"),
        ("[[rules]", "line 1"),
        ("[parts]\na = '{b}'\nb = 'x'", "parts a: there is no list or earlier part named 'b'"),
        ("[parts]\na = 1", "parts a: expected a regular expression"),
        ("[lists]\na = ['x']\n[parts]\na = 'x'", "both a list and a part"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "r.toml").write_text(content)
    with pytest.raises(NotesiftError, match=message):
        read_rules(tmp_path / "r.toml", RuleFile)


def test_packaged_conditions_do_not_repeat_a_word_with_an_optional_separator(pipeline):
    r"""A group such as `(\w+ ?){1,8}` backtracks through every split of each word, unless `+` is possessive."""
    ambiguous_repetition = re.compile(r"(?<![+*])[+*] \?\)[{+*]")
    for pattern in (*pipeline.rulebook.cues, *pipeline.rulebook.stops):
        for name, value in pattern:
            assert not (isinstance(value, re.Pattern) and ambiguous_repetition.search(value.pattern)), (
                pattern.id,
                name,
            )


def test_long_word_before_a_test_result_is_processed(pipeline):
    batch = pipeline.parse_texts([f"Tests for {'a' * 150} (twice) and syphilis were negative."])
    assert ["negated" in flags for flags in batch.mention_flags] == [True]
