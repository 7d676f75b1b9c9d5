"""Sentences that continue to describe a relative, as in "She has one brother. He has asthma"."""

import re

import numpy as np

from notesift.nlp.layout import WordSet
from notesift.nlp.phrases import Spans
from notesift.nlp.segmentation import Segmentation
from notesift.nlp.stages import AssertionTrigger

_KIN_BY_PRONOUN = {
    "he": "father dad brother son uncle nephew grandfather grandpa grandson husband stepfather",
    "she": "mother mom mum sister daughter aunt niece grandmother grandma granddaughter wife stepmother",
    "they": "parents brothers sisters siblings sons daughters aunts uncles cousins grandparents",
}
_PRONOUN_BY_KIN = {word: pronoun for pronoun, words in _KIN_BY_PRONOUN.items() for word in words.split()}
_KIN = WordSet(" ".join(_PRONOUN_BY_KIN))
_SUBJECT_WORDS = "he she they both"
_SUBJECTS = WordSet(_SUBJECT_WORDS)
_CONTINUATION_STARTS = WordSet(
    f"{_SUBJECT_WORDS} has had died passed diagnosed deceased suffered suffers also history hx"
)
_MAX_CONTINUED_SENTENCES = 3
_SUBJECT_PREFIX = re.compile(
    r"\W*(?:[a-z ]+: )?(?:(?:his|her|the|patient's|pt's|my|both|one|maternal|paternal|older|younger|only) ?)*"
)
_DESCRIPTION = re.compile(
    r"\W*(?:(?:is|was|are|were|still|also|both|now) )*(?:alive|living|deceased|dead|died|passed|healthy|well|aged?|\d+"
    r"|in (?:his|her|their|good|poor)|ill|sick|unwell|diagnosed"
    r"|(?:has|had|have) (?!been|no[tn]|brought|concern|called))"
)
_CONDITION_VERB = re.compile(
    r"\w+ (?:(?:also|both|all|recently|too|later) )*(?:died|passed|suffer|develop|takes|underwent|got|\w+ being treated"
    r"|(?:has|have|had|is|was|are|were)\b(?! (?:also |been )?(?:not\w*|\w+ing|concerned|worried|reported|seen)\b))"
)
_DEATH = re.compile(r"\b(?:deceased|dead|died|passed)\b")
_PRESENT_TENSE = re.compile(r"\w+ (?:\w+ )?(?:has|is|have|are|takes)\b")
_PATIENT_ACTION = re.compile(
    r"\b(?:patient|pt|presents?|presented|denies|reports|complains|states|says|admitted|here|today|lives|smokes|drinks"
    r"|quit|works|does not)\b"
)
_PATIENT_PRONOUNS = {"he": re.compile(r"\b(?:he|his)\b"), "she": re.compile(r"\b(?:she|her)\b")}


def find_sentences_about_relatives(segmentation: Segmentation, spans: Spans) -> dict[int, AssertionTrigger]:
    """Map the index of each sentence whose subject is a relative of an earlier sentence to that relative.

    Only the sentences that can affect `spans` are processed.
    """
    tokens, sentences, layout = segmentation.tokens, segmentation.sentences, segmentation.layout
    can_continue = _CONTINUATION_STARTS.mask_tokens(tokens, sentences.start)
    can_continue &= layout.newlines[sentences.start] < 2
    continued, antecedents = segmentation.sentence[spans.start], []
    for _ in range(_MAX_CONTINUED_SENTENCES):
        antecedents.append(continued := continued[can_continue[continued]] - 1)
    candidates = segmentation.expand_to_sentences(sentences.start[np.concatenate(antecedents)])
    relatives = candidates[_KIN.mask_tokens(tokens, candidates)]
    triggers = {}
    for context in segmentation.build_contexts(Spans(relatives, relatives + 1)):
        pronoun = _PRONOUN_BY_KIN.get(context.text.lower())
        is_described = bool(_SUBJECT_PREFIX.fullmatch(context.before) and _DESCRIPTION.match(context.after))
        # "She lives with her husband. He has gout": the pronoun cannot refer to the patient.
        patient_pronouns = {word for word, regex in _PATIENT_PRONOUNS.items() if regex.search(context.before)}
        is_other_gender = len(patient_pronouns) == 1 and pronoun not in (*patient_pronouns, "they")
        is_introduced = pronoun not in patient_pronouns and bool(
            re.search(r"\bhas (?:an?|one|two|\d)\b", context.before)
        )
        for index in range(context.sentence + 1, min(context.sentence + 1 + _MAX_CONTINUED_SENTENCES, len(sentences))):
            start, end = sentences.start[index], sentences.end[index]
            if not can_continue[index]:
                break
            text = layout.get_text(start, end)
            if tokens.lower[start] in _SUBJECTS:
                subject = layout.get_text(start, start + 1).replace("both", "they")
                is_match = subject == pronoun and (is_described or is_other_gender or is_introduced)
                is_match &= bool(_CONDITION_VERB.match(text))
            else:
                is_match = is_described and not layout.is_line_start[start]
            is_after_death = _DEATH.search(context.after) and (_PRESENT_TENSE.match(text) or text.startswith("has"))
            if not is_match or is_after_death or _PATIENT_ACTION.search(text):
                break
            triggers[index] = AssertionTrigger(context.start, context.end, "family.pronoun")
    return triggers
