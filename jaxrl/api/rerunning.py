"""Training a stored run or sweep again, to see whether it repeats."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxrl.api.inspection import Source, open_run
from jaxrl.api.sweeping import sweep
from jaxrl.api.training import start
from jaxrl.config import Code, Config, toml
from jaxrl.engine import devices
from jaxrl.storage import Folder, Run, differences, provenance
from jaxrl.sweeps import growing
from jaxrl.sweeps.results import Sweep
from jaxrl_envs import UsageError


@dataclasses.dataclass(frozen=True, repr=False)
class Rerun:
    """What `rerun` found. It prints as its verdict, and is true if the result is the same."""

    run: Run  # the new run or sweep
    differences: list[str]  # how its result differs from the stored one, in sentences
    causes: list[str]  # what else differs or may not repeat, which could change a result

    @property
    def same(self) -> bool:
        """Whether the policies, the scores and the metrics are the same, bit for bit."""
        return not self.differences

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        if self.same:
            return "\n  ".join(["The result is the same, bit for bit.", *self.causes])
        why = "\n  ".join(["Possible causes:", *(self.causes or [_NO_KNOWN_CAUSE])])
        return "\n  ".join(["The result differs.", *self.differences]) + f"\n{why}"


_NO_KNOWN_CAUSE = (
    "Nothing that the folder records differs. Look for edits to the folder, data files that have "
    "changed, chance that does not come from the key, or other XLA_FLAGS."
)


def rerun(
    path: Source,
    /,
    *,
    out: Path | str | None = None,
    init_from: Path | str | None = None,
    progress: bool = True,
    trust: Iterable[Any] = (),
) -> Rerun:
    """Train a finished run or sweep again from its stored settings, and compare the results.

    The stored folder does not change, and the command that it records is never executed. `out`
    keeps the new run. `init_from` says where the run that it started from lies now.
    """
    devices.set_up()
    stored = open_run(path, trust=trust)
    _require_finished(stored)
    if out is not None:
        Folder(out).require_unused()  # or a sweep that is there already would pass for the new one
    provenance.read(stored.folder)  # damage is reported before anything trains
    base, changes = stored.population.base, _starting_point(stored, init_from)
    changes["tensorboard"] = False
    allowed: Any = Code(base.code)
    if isinstance(stored, Sweep):
        again: Run = _sweep_again(stored, out, changes | {"progress": progress, "trust": allowed})
    else:
        again = start(Config(base.document, allowed).changed(changes), out, progress)
    found = [*differences.in_results(stored, again), *_in_winners(stored, again)]
    return Rerun(again, found, differences.in_circumstances(stored, again))


def _sweep_again(stored: Sweep, out: Path | str | None, given: dict[str, Any]) -> Sweep:
    """In the steps by which it grew, which decide its waves and halving's rivals."""
    file = stored.folder.sweep
    written, migrated = toml.read_settings(file), stored.folder.read_settings(file, "search")
    given |= {name: migrated[name] for name in migrated.keys() - written.keys()}
    given |= {"preset": "none"} | ({"checkpoints": "off"} if out is None else {})
    for stage in [*growing.earlier_stages(stored.population, written), {}]:
        again: Sweep = sweep(file, out=out, **given | stage)
        out = again.path
    return again


def _require_finished(run: Run) -> None:
    if not run.summary["finished"] or (isinstance(run, Sweep) and "best" not in run.summary):
        raise UsageError(f"{run.path} has no result to compare yet. Run: jaxrl resume {run.path}")


def _starting_point(run: Run, moved: Path | str | None) -> dict[str, Any]:
    recorded = run.population.base.run.init_from
    if moved and not recorded:
        raise UsageError(f"{run.path} did not start from another run, so it takes no init_from.")
    if recorded and not moved and not Folder(recorded).config.exists():
        raise UsageError(
            f"{run.path} started from the policies in {recorded}, which is not a run here. Say "
            "where it is now with init_from=DIR."
        )
    return {"init_from": str(moved)} if moved else {}


def _in_winners(stored: Run, again: Run) -> Iterator[str]:
    if not (isinstance(stored, Sweep) and isinstance(again, Sweep)):
        return
    then, now = ([winner.trial.number for winner in each.winners] for each in (stored, again))
    if then != now:
        yield f"The winning trials were {then}, and are now {now}."
        return
    for old, new in zip(stored.winners, again.winners, strict=True):
        first, second = stored.finished_run(old.folder), again.finished_run(new.folder)
        if first and second:
            for difference in differences.in_results(first, second):
                yield f"In {first.path.name}/: {difference}"
