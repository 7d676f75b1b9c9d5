import doctest

import pytest

from notesift.nlp import arrays, chunks, layout, lexicon, patterns, phrases, segmentation, sentences, tokens

MODULES = (arrays, chunks, layout, lexicon, patterns, phrases, segmentation, sentences, tokens)


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_docstring_examples(module):
    results = doctest.testmod(module, verbose=False)
    assert results.attempted > 0
    assert results.failed == 0
