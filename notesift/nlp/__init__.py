"""From text to tokens, sentences, sections, concepts and assertion flags."""
