"""Successive halving (Jamieson and Talwalkar 2016): only the best trials pass each round."""

import math
from fractions import Fraction

from jaxrl.config import Population
from jaxrl.config.population import History
from jaxrl.engine import hosts
from jaxrl.storage import Folder, checkpoints
from jaxrl.storage.progress import by_member
from jaxrl.sweeps.results import Sweep
from jaxrl.sweeps.spec import Spec
from jaxrl.training.launch import Launch
from jaxrl.training.plan import Scope, plan


def scope(spec: Spec, population: Population, passed: int = 0) -> Scope:
    """The next round of those trials that have passed this many."""
    rounds, reduction = spec.settings.rounds, spec.settings.reduction
    ends = [Fraction(1, reduction**left) for left in reversed(range(rounds))]
    own = (population.members(trial) for trial in _contenders(population, passed))
    members = {member for each in own for member in each if member in population.newest}
    return Scope(members, ends, ends[passed])


def search(launch: Launch, spec: Spec, population: Population) -> None:
    folder, rounds = launch.folder, spec.settings.rounds
    for passed in range(rounds):
        is_last, contenders = passed == rounds - 1, _contenders(population, passed)
        if contenders or is_last:
            waves = plan(population, folder, folder.progress(), scope(spec, population, passed))
            launch.execute(population, waves)
            launch = launch.going_on()
        if contenders and not is_last:
            history = _verdict(Sweep(folder.path, spec.base.code), contenders)
            launch.write(folder.history, history.model_dump_json())
            population = population.with_verdict(history)
            left = len(contenders - history.stopped)
            launch.display.say(
                f"Round {passed + 1} of {rounds}: {left:,} of {len(contenders):,} go on."
            )
        _drop_spent_checkpoints(folder, population)


def _contenders(population: Population, passed: int) -> set[int]:
    history = population.history
    going_on = set(range(len(population.trials))) - history.stopped
    return {trial for trial in going_on if history.rounds_passed.get(trial, 0) == passed}


def _verdict(sweep: Sweep, contenders: set[int]) -> History:
    history = sweep.population.history.model_copy(deep=True)
    for ranking in sweep.rankings:
        rivals = [trial for trial in ranking if trial.number in contenders]
        places = math.ceil(len(rivals) / sweep.settings.reduction)
        for place, trial in enumerate(rivals):
            if place < places and trial.status != "diverged":
                history.rounds_passed[trial.number] = history.rounds_passed.get(trial.number, 0) + 1
            else:
                history.stopped.add(trial.number)
    return history


def _drop_spent_checkpoints(folder: Folder, population: Population) -> None:
    """Those of waves whose members have all been stopped, or have moved on to other waves."""
    saved, stopped = folder.progress(), population.history.stopped
    needed = {id(at) for m, at in by_member(saved).items() if population.trial(m) not in stopped}
    hosts.wait_for_all()
    with hosts.together():
        for progress in (each for each in saved if id(each) not in needed):
            checkpoints.prune(folder.checkpoints(progress.wave), progress.env_steps + 1)
