"""The child process that runs a fastembed model: a JSON list of texts per line in, their vectors out."""

import json
import os
import sys
from functools import partial
from typing import Any

from loguru import logger

from artifacts_server.server.features.examples.recall import spelling
from artifacts_server.server.kernel.settings import DEFAULT_EMBEDDING_MODEL


def load(name: str, cache: str) -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if name == DEFAULT_EMBEDDING_MODEL:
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


def main(name: str, cache: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    # fastembed logs why a download failed, and then raises an error that does not say.
    causes: list[str] = []
    logger.add(lambda line: causes.append(line.record["message"]), level="ERROR")
    try:
        model = load(name, cache)
        for line in sys.stdin:
            # One at a time: a quantised model's output depends on what else is in the batch.
            vectors = model.embed(texts := json.loads(line), batch_size=1)
            if name == DEFAULT_EMBEDDING_MODEL:
                vectors = map(
                    partial(spelling.blended, is_known=model.model.tokenizer.token_to_id), texts, vectors
                )
            print(json.dumps({"vectors": [each.tolist() for each in vectors]}), file=replies, flush=True)
    except Exception as failure:
        error = " ".join([str(failure) or type(failure).__name__, *causes[:1]])
        print(json.dumps({"error": " ".join(error.split())[:1000]}), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
