"""Whether a GGUF model's answers depend on what else is asked, and what the padding costs.

python benchmarks/reproducibility.py [MODEL] [--cases 100]
"""

import argparse
import contextlib
import itertools
import random
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.models.local.gguf.engine import GgufEngine
from pytest_llmeval.models.local.gguf.native import LlamaContext
from pytest_llmeval.models.local.store import Store

TOKENS = 64
HEROES = "baker sailor robot fox queen doctor ghost farmer pilot dragon thief painter".split()  # noqa: SIM905
PLACES = "Paris, a storm, the desert, a library, space, a forest, winter, a cave, Rome, a war"


def generate(engine: GgufEngine, selections: Sequence[Sequence[Request]]) -> dict[Request, Reply]:
    """Run each selection by itself, and print what that took."""
    replies, started = {}, time.process_time()
    decode = LlamaContext.decode
    with mock.patch.object(LlamaContext, "decode", autospec=True, side_effect=decode) as spy:
        for requests in selections:
            for index, reply in itertools.chain.from_iterable(engine.generate(requests)):
                assert isinstance(reply, Reply), reply
                replies[requests[index]] = reply
    rows = sum(len(call.args[1]) for call in spy.call_args_list)
    whole = sum(reply.cut_off for reply in replies.values())
    print(
        f"  {len(replies)} answers in {len(selections)} selections, {whole} of {TOKENS} tokens:"
        f" {rows} rows, {time.process_time() - started:.1f} CPU-seconds",
        flush=True,
    )
    return replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="smollm2-1.7b", help="A preset or gguf:PATH.")
    parser.add_argument("--cases", type=int, default=100)
    arguments = parser.parse_args()
    path = Path(Store(Path.cwd(), print).weights(arguments.model).path)
    requests = [
        Request.of(f"Write a long story about a {hero} in {place}.", params=Params(TOKENS))
        for hero, place in itertools.product(HEROES, PLACES.split(", "))
    ][: arguments.cases]
    shuffled = random.Random(0).sample(requests, len(requests))
    selections = [shuffled[a:b] for a, b in itertools.pairwise([0, 1, 7, 18, 45, None])]
    for reproducible in (True, False):
        with contextlib.closing(
            GgufEngine(path, LocalSettings(reproducible=reproducible))
        ) as engine:
            print(f"reproducible = {reproducible}, on {engine.device}: {engine.traits}", flush=True)
            together = generate(engine, [requests])
            apart = generate(engine, selections if reproducible else selections[:3])
        same = sum(reply.text == together[request].text for request, reply in apart.items())
        print(f"  {same} of {len(apart)} are the same", flush=True)


if __name__ == "__main__":
    main()
