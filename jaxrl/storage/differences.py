"""How a run that was trained again differs from the stored one, and what could have caused that."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxrl import files
from jaxrl.files import archives
from jaxrl.storage import commands, metrics, provenance
from jaxrl.storage.git import Repository
from jaxrl.storage.metrics import Row
from jaxrl.storage.run import Run

_MOST_LISTED = 8
_OF_ROUNDING = ("platform", "device", "matmul_precision")


def in_results(stored: Run, again: Run) -> Iterator[str]:
    """Times are never compared, and nor are scores that were taken over other episodes."""
    if list(stored.population.trials) != list(again.population.trials):
        yield "The search chose other trials."
        return
    if (count := len(stored.summary["members"])) != len(again.population):
        yield f"It had {count:,} members, but its settings now make {len(again.population):,}."
        return
    with_scores = not _changed_its_evaluation(stored)
    yield from _in_metrics(stored, again, with_scores)
    members = list(zip(stored.summary["members"], again.summary["members"], strict=True))
    keys = ("status", "return_mean") if with_scores else ("status",)
    if others := [i for i, (a, b) in enumerate(members) if any(a[k] != b[k] for k in keys)]:
        then, now = map(_outcome, members[others[0]])
        yield (
            f"The result differs for {len(others):,} of {len(members):,} members. Member "
            f"{others[0]}'s was {then}, and is now {now}."
        )
    then_policies, now_policies = _policies(stored), _policies(again)
    if count := sum(now_policies.get(member) != x for member, x in then_policies.items()):
        yield f"The last policy differs for {count:,} of {len(members):,} members."


def in_circumstances(stored: Run, again: Run) -> list[str]:
    """The likeliest causes of another result come first."""
    today, records = commands.of_today(again.population)[0], provenance.read(stored.folder)
    found = list(_in_code(stored, again))
    if records and records[0].init_from != today.init_from:
        found.append(f"The policies in {again.config['init_from']} are not those it started from.")
    found += _in_repeatability(stored, again)
    for then in [record.model_dump() for record in records] or [stored.summary]:
        if changes := _changes(then["hardware"], {k: today.hardware[k] for k in _OF_ROUNDING}):
            found.append(f"The hardware differs: {', '.join(changes)}.")
        ours_first = again.summary["versions"] | today.versions
        if changes := _changes(then["versions"], ours_first):
            more = len(changes) - _MOST_LISTED
            listed = ", ".join(changes[:_MOST_LISTED]) + f", and {more:,} more" * (more > 0)
            found.append(f"Versions differ: {listed}.")
    for repository in (each for record in records for each in record.repositories):
        found += _in_repository(stored, repository, today.repositories)
    if _changed_its_evaluation(stored):
        found.append("eval_episodes changed when it was resumed, so scores were not compared.")
    if not records or records[0].resumed:
        found.append("The folder does not record the commit, or all the versions, it began with.")
    return list(dict.fromkeys(found))


def _changed_its_evaluation(run: Run) -> bool:
    episodes = run.population.base.run.eval_episodes
    return any(record.eval_episodes != episodes for record in provenance.read(run.folder))


def _in_metrics(stored: Run, again: Run, with_scores: bool) -> Iterator[str]:
    then, now = _rows(stored), _rows(again)
    for key in sorted(then.keys() & now.keys()):
        for name, old in then[key].items():
            is_compared = name != "seconds" and (with_scores or not name.startswith("eval_"))
            new = now[key].get(name, old)
            if is_compared and old != new and not (math.isnan(old) and math.isnan(new)):
                yield (
                    f"The metrics first differ at step {key[0]:,}, where member {key[1]}'s {name} "
                    f"was {old:.7g} and is now {new:.7g}."
                )
                return


def _rows(run: Run) -> dict[tuple[int, int, int], Row]:
    """By step, member, and the step of the row before, since a resumed run may log at others."""
    rows, last = {}, dict[int, int]()
    for row in metrics.read_rows(run.folder.metrics):
        member, step = int(row["member"]), int(row["env_steps"])
        rows[step, member, last.get(member, 0)] = row
        last[member] = step
    return rows


def _outcome(member: Mapping[str, Any]) -> str:
    status, score = member["status"], member["return_mean"]
    return f"{score:.9g}" if status == "finished" and score is not None else status


def _policies(run: Run) -> dict[int, bytes]:
    """A hash for each member. One that diverged goes on for as long as its wave happens to."""
    found = {}
    for progress in run.folder.progress():
        with files.reading(path := run.folder.policy(progress.wave)):
            arrays = [array for _, array in sorted(archives.read(path)[1].items())]
            for row, member in enumerate(progress.wave):
                if member not in progress.diverged_at:
                    own = b"".join(np.asarray(array[row]).tobytes() for array in arrays)
                    found[member] = hashlib.sha256(own).digest()
    return found


def _in_code(stored: Run, again: Run) -> Iterator[str]:
    now = dict(again.code_versions)
    for part, then in stored.code_versions:
        if now.get(part) != then:
            kind, _, mark = part.partition("_")
            change = f"version {then} to {now.get(part)}" if mark == "version" else "its source"
            yield f"The {kind}'s code has changed ({change})."


def _in_repeatability(stored: Run, again: Run) -> Iterator[str]:
    base = again.population.base
    if any(member.get("new_episodes_at") for member in stored.summary["members"]):
        yield "It was resumed, and its simulators on the host then began new episodes."
    elif base.env.on_host:
        yield "Its simulator runs on the host, and repeats only if all its chance is seeded."
    platforms = {run.summary["hardware"].get("platform") for run in (stored, again)}
    if "gpu" in platforms and not base.run.deterministic_gpu:
        yield "A GPU repeats a run exactly only with deterministic_gpu=true."
    then, now = (
        {member: each.members_per_device for each in run.folder.progress() for member in each.wave}
        for run in (stored, again)
    )
    for old, new in sorted({(then[member], now[member]) for member in then.keys() & now.keys()}):
        if old != new:
            yield f"The layout differs: members per device were {old}, and are now {new}."
    counts = [run.summary["hardware"].get("devices") for run in (stored, again)]
    if base.run.shards > 1 and counts[0] != counts[1]:
        yield f"The layout differs: its shards had {counts[0]} devices, and now have {counts[1]}."


def _changes(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [f"{k} was {then[k]} and is now {x}" for k, x in now.items() if then.get(k, x) != x]


def _in_repository(stored: Run, then: Repository, today: list[Repository]) -> Iterator[str]:
    """A clone may have another name."""
    alike = [each for each in today if each.commit and each.commit == then.commit]
    alike += [each for each in today if each.name == then.name or {*each.used} & {*then.used}]
    was, now = (then.commit or "none")[:12], next(iter(alike), None)
    if then.left_out:
        yield f"The record of the repository {then.name} is not whole: {then.left_out}."
    if not now:
        if then.used:
            yield f"It used the repository {then.name} at commit {was}, which is not in use now."
        return
    if now.left_out:
        yield f"The repository {now.name} could not be compared: {now.left_out}."
    if then.commit and now.commit and now.commit != then.commit:
        yield f"The repository {then.name} was at commit {was}, and is now at {now.commit[:12]}."
    if (then.diff, then.changed) != (now.diff, now.changed) and not (then.left_out or now.left_out):
        had = ", ".join(then.changed[:_MOST_LISTED]) or "none"
        kept = f"are in {stored.path / then.diff}" if then.diff else f"were: {had}"
        yield f"The repository {then.name} has other uncommitted changes now. The run's {kept}."
