"""Find the mentions of clinical concepts, and link them to a vocabulary."""

from notesift.nlp.concepts.concept import Concept, Mentions
from notesift.nlp.concepts.finder import ConceptFinder

__all__ = ["Concept", "ConceptFinder", "Mentions"]
