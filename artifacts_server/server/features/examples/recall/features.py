"""Reading a question into what a search compares."""

import zlib
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from artifacts_server.server.features.examples.recall import follow_ups, masking, negation
from artifacts_server.server.features.examples.recall.overlap import TERM
from artifacts_server.server.features.examples.sql.example_features import Features


class ReadQuestion(NamedTuple):
    shape: str
    features: Features
    """Without those that come from a program."""


def read(question: str, earlier: Sequence[str] = ()) -> ReadQuestion:
    shape, literals = masking.mask(text := follow_ups.in_context(question, earlier))
    terms, negated = hashed(masking.terms(shape)), hashed(negation.negated(text))
    return ReadQuestion(shape, Features(terms, hashed(literals), negated=negated))


def hashed(terms: Set[str]) -> bytes:
    return bytes(np.array(sorted({zlib.crc32(term.encode(errors="replace")) for term in terms}), TERM))
