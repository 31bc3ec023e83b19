"""The child process that runs a fastembed model."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import regex
from loguru import logger

from artifacts_server.common.readings import folded
from artifacts_server.errors import Unavailable
from artifacts_server.server.features.examples.recall.neighbours import Vector
from artifacts_server.server.features.examples.recall.similarity import ramp
from artifacts_server.server.kernel import children
from artifacts_server.server.kernel.settings import DEFAULT_EMBEDDING_MODEL

# The default model gives nearly one vector to all Russian questions, and another to all Korean ones. These
# bound the share of a text's letters that stand in words which the model has whole.
FOREIGN_SHARE, ENGLISH_SHARE = 0.25, 0.55
PLACES_PER_GRAM = 4

_SYLLABIC = r"\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}ー"
_WORD = regex.compile(rf"(?V1)(?P<syllables>[{_SYLLABIC}]+)|[[\p{{L}}\p{{M}}]--[{_SYLLABIC}]]{{2,}}")
_ENGLISH = frozenset("the how what which who when where why are does with for from and my this that".split())


def blended(text: str, meaning: Vector, is_known: Callable[[str], bool]) -> Vector:
    """Gives the model's vector for English, one of letter groups for other text, or a mix of both."""
    words = [each[0] for each in _WORD.finditer(folded(text))]
    has_grammar = not _ENGLISH.isdisjoint(words)
    # The model has many short words of other languages as pieces of English ones.
    telling = [word for word in words if len(word) > 3 or not word.isascii()]
    known = sum(len(word) for word in telling if word.isascii() and (has_grammar or is_known(word)))
    letters = sum(len(word.encode()) for word in telling)
    if (trust := float(ramp(known / letters, FOREIGN_SHARE, ENGLISH_SHARE)) if letters else 1) == 1:
        return meaning
    spelling = np.zeros_like(meaning)
    for gram in {*_grams(text)}:
        for salt in range(PLACES_PER_GRAM):
            number = int.from_bytes(hashlib.blake2b(f"{salt}{gram}".encode(), digest_size=4).digest())
            spelling[(number >> 1) % len(spelling)] += 1 if number & 1 else -1
    return trust * meaning + (1 - trust) * spelling / max(float(np.linalg.norm(spelling)), 1)


def _grams(text: str) -> Iterator[str]:
    for word in _WORD.finditer(folded(text)):
        if word["syllables"]:
            yield from regex.findall(r"\p{Han}", word[0])
        marked, size = (word[0], 2) if word["syllables"] else (f"<{word[0]}>", 4)
        yield from (marked[start : start + size] for start in range(max(1, len(marked) - size + 1)))


def load(name: str, cache: str) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if name == DEFAULT_EMBEDDING_MODEL and all(
        each["model"] != name for each in TextEmbedding.list_supported_models()
    ):
        TextEmbedding.add_custom_model(
            name,
            PoolingType.MEAN,
            True,
            ModelSource(hf=name),
            dim=384,
            model_file="onnx/model_quantized.onnx",
        )
    # One thread for the small default, which more would not speed up; half the cores for others.
    threads = 1 if name == DEFAULT_EMBEDDING_MODEL else max(1, (os.cpu_count() or 1) // 2)
    return TextEmbedding(name, cache_dir=cache, threads=threads)


class Model:
    """A model that loads when it is first asked, and again after a failure."""

    def __init__(self, name: str, cache: str) -> None:
        self._name, self._cache = name, cache
        self._model: Any = None
        # fastembed logs why a download failed, and then raises an error that does not say.
        self._causes: list[str] = []
        logger.add(lambda line: self._causes.append(line.record["message"]), level="ERROR")

    def embed(self, texts: Sequence[str]) -> Vector:
        self._causes.clear()
        try:
            model = self._model = self._model or load(self._name, self._cache)
            # One at a time: a quantised model's output depends on what else is in the batch.
            vectors = model.embed(texts, batch_size=1)
            if self._name == DEFAULT_EMBEDDING_MODEL:
                vectors = map(partial(blended, is_known=model.model.tokenizer.token_to_id), texts, vectors)
            return np.array([*vectors], np.float32)
        except Exception as failure:
            error = " ".join([str(failure) or type(failure).__name__, *self._causes[:1]])
            raise Unavailable(" ".join(error.split())[:1000]) from None


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Waking its threads costs more than one text does.
    children.serve(Model)
