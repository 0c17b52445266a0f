"""The engine's speed, against that of the `llama_decode` calls that it makes."""

import os
import statistics
import time
from pathlib import Path

from workloads import Workload

from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.host.lookahead import BLOCK_SIZE
from pytest_llmeval.system.hardware import THREAD_ENVIRONMENT


def compare_generation(weights: Path, work: Workload, rounds: int) -> None:
    os.environ.update(THREAD_ENVIRONMENT)
    import llama_cpp

    from pytest_llmeval.models.local.gguf.engine import GgufEngine

    decode, inside = llama_cpp.llama_decode, [0.0]

    def timed_decode(context: object, batch: object) -> int:
        started = time.perf_counter()
        status = decode(context, batch)
        llama_cpp.llama_synchronize(context)
        inside[0] += time.perf_counter() - started
        return status

    llama_cpp.llama_decode = timed_decode
    engine, params = GgufEngine(weights, LocalSettings()), Params(max_tokens=work.max_tokens)
    requests = [Request.of(prompt, work.system, params) for prompt in work.prompts.values()]
    rates = []
    for _ in range(rounds):
        inside[0], tokens, started = 0.0, 0, time.perf_counter()
        for start in range(0, len(requests), BLOCK_SIZE):
            for finished in engine.generate(requests[start : start + BLOCK_SIZE]):
                tokens += sum(reply.usage.output_tokens for _, reply in finished)
        rates.append((tokens / (time.perf_counter() - started), tokens / inside[0]))
    engine.close()
    llama_cpp.llama_decode = decode
    ours, bare = map(statistics.median, zip(*rates, strict=True))
    print(f"\nGeneration alone (rounds: {rounds}): {ours:.0f} tokens a second,")
    print(f"{ours / bare:.0%} of the {bare:.0f} that the time in llama_decode alone would give")
