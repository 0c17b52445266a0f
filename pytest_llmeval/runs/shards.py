"""The shards of a run, put together again."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pytest_llmeval.core.project import new_run_id
from pytest_llmeval.core.run import Run, RunInfo, Shard
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.runs.folder import ShardPlan, read_plan, read_run, sum_up


class Part(NamedTuple):
    run: Run
    shard: Shard
    share: ShardPlan


_MUST_AGREE: dict[str, Callable[[Part], object]] = {
    "number of shards": lambda part: part.shard.count,
    "commit": lambda part: part.run.info.commit,
    "models": lambda part: part.share.models,
    "settings": lambda part: part.run.info.settings,
    "cases or tests": lambda part: part.shard.of,
}


def read_shards(folders: Sequence[Path]) -> list[Part]:
    """Read the shards in order. Each of one run must be there, once and complete."""
    parts = sorted(map(_read_shard, folders), key=lambda part: part.shard.index)
    first = parts[0]
    for part in parts:
        for what, value in _MUST_AGREE.items():
            if value(part) != value(first):
                raise _mismatch(first, part, what)
    for index in range(1, first.shard.count + 1):
        name = f"{index}/{first.shard.count}"
        found = [part.run.folder for part in parts if part.shard.index == index]
        if not found:
            raise StoredFileError(f"shard {name} is missing. Run it with --llmeval-shard {name}.")
        if len(found) > 1:
            raise StoredFileError(f"shard {name} is repeated: {', '.join(found)}. Give one.")
    _require_same_weights(parts)
    return parts


def merged(parts: Sequence[Part], folder: Path) -> Run:
    infos = [part.run.info for part in parts]
    placed = [(part.share.places[r.nodeid], r) for part in parts for r in part.run.results]
    results = [result for _, result in sorted(placed, key=lambda pair: pair[0])]
    fullest_first = sorted(infos, key=lambda info: -len(info.models))
    info = structs.replace(
        infos[0],
        run_id=new_run_id(),
        started=min(info.started for info in infos),
        finished=max(info.finished or "" for info in infos),
        selected=len(results),
        models={name: spec for info in fullest_first for name, spec in info.models.items()},
        overridden=any(info.overridden for info in infos),
        weights={spec: sha256 for info in infos for spec, sha256 in info.weights.items()},
        stand_ins=list({s.wanted: s for info in infos for s in info.stand_ins}.values()),
        shard=None,
        problems=[problem for info in infos for problem in info.problems],
    )
    run = Run(info, results, str(folder))
    sum_up(run, infos[0].unselected, infos[0].unchecked)
    return run


def _read_shard(folder: Path) -> Part:
    run = read_run(folder)
    shard = run.info.shard
    if shard is None:
        raise StoredFileError(f"{folder} is no shard: it was run without --llmeval-shard.")
    name = f"shard {shard.index}/{shard.count} in {folder}"
    if not run.info.completed:
        why = run.info.stopped_by or "it did not finish"
        raise StoredFileError(f"{name} is incomplete ({why}). Run it again.")
    share = read_plan(folder)
    if share is None or not share.places.keys() >= {result.nodeid for result in run.results}:
        raise StoredFileError(f"{name} lacks its selection.json. Copy the whole folder.")
    return Part(run, shard, share)


def _require_same_weights(parts: Sequence[Part]) -> None:
    """Refuse shards whose weights differ. Each knows only those that its own cases needed."""
    seen: dict[str, tuple[str, Part]] = {}
    for part in parts:
        for spec, found in _weights(part.run.info).items():
            earlier, other = seen.setdefault(spec, (found, part))
            if earlier != found:
                raise _mismatch(other, part, f"weights of {spec}")


def _weights(info: RunInfo) -> dict[str, str]:
    return info.weights | {stand_in.wanted: stand_in.name for stand_in in info.stand_ins}


def _mismatch(one: Part, other: Part, what: str) -> StoredFileError:
    return StoredFileError(
        f"{one.run.folder} and {other.run.folder} are not shards of one run: they differ in their"
        f" {what}. Run every shard from the same checkout, with the same options."
    )
