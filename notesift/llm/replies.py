"""Validate a chat completion, and read each label's answer and probability from it."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import orjson

_APPLIES_VALUE = re.compile(r'"applies"\s*:\s*(true|false)')
_CODE_FENCE = re.compile(r"\A\s*```(?:json)?|```\s*\Z")


class Answer(NamedTuple):
    applies: bool
    quote: str
    probability: float | None
    """The probability that the label applies, if the server returned token probabilities."""


class InvalidReplyError(Exception):
    """The message describes the defect without quoting the reply, which may contain note text."""


def parse_answers(completion: Any, labels: Sequence[str]) -> dict[str, Answer]:
    """Return the answer for each of `labels` from the JSON body of a chat completion."""
    match completion:
        case {"choices": [{"finish_reason": "length"}, *_]}:
            raise InvalidReplyError("was cut off at the token limit")
        case {"choices": [{"message": {"content": str(content)}} as choice, *_]}:
            pass
        case _:
            raise InvalidReplyError("was not a chat completion with content")
    try:
        reply = orjson.loads(_CODE_FENCE.sub("", content))
    except orjson.JSONDecodeError:
        raise InvalidReplyError("was not valid JSON") from None
    if not isinstance(reply, dict) or reply.keys() != set(labels):
        raise InvalidReplyError("did not have exactly one key for each label")
    for value in reply.values():
        match value:
            case {"applies": bool(), "quote": str()}:
                pass
            case _:
                raise InvalidReplyError("did not follow the JSON schema")
    probabilities = _read_probabilities(choice, [value["applies"] for value in reply.values()])
    return {
        label: Answer(value["applies"], value["quote"], probability)
        for (label, value), probability in zip(reply.items(), probabilities, strict=True)
    }


def _read_probabilities(choice: Any, values: list[bool]) -> Sequence[float | None]:
    """Return P(true) at each `applies` value, or all None unless the token list spells out those `values`."""
    try:
        tokens = choice["logprobs"]["content"]
        # The tokens can begin with reasoning that the content omits, so the last matches are the reply's.
        matches = list(_APPLIES_VALUE.finditer("".join(token["token"] for token in tokens)))[-len(values) :]
        if [match[1] == "true" for match in matches] == values:
            token_ends = list(accumulate(len(token["token"]) for token in tokens))
            return [_compute_probability(tokens[bisect_right(token_ends, m.start(1))], m[1]) for m in matches]
    except LookupError, TypeError, AttributeError, ArithmeticError:
        pass
    return [None] * len(values)


def _compute_probability(token: Any, value: str) -> float:
    """Return P(true) / (P(true) + P(false)) at the `token` that starts the JSON literal `value`."""
    alternatives = {entry["token"]: math.exp(entry["logprob"]) for entry in [*(token.get("top_logprobs") or ()), token]}
    mass = {"true": 0.0, "false": 0.0}
    for text, probability in alternatives.items():
        stem = text.strip('":, \t\r\n').lower()
        for literal in mass:
            mass[literal] += probability if stem and literal.startswith(stem) else 0
    other = "false" if value == "true" else "true"
    # An unlisted token is no more probable than any listed one, or than the remaining mass.
    mass[other] = mass[other] or max(0, min(1 - sum(alternatives.values()), *alternatives.values()))
    return mass["true"] / (mass["true"] + mass["false"])
