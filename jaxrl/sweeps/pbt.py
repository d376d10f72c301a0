"""Population-based training (Jaderberg et al. 2017): poor trials become variants of good ones.

A trial's settings always describe how its state came about: its first ancestor's, and a
`setting_schedule` with every change since. So any trial can be trained again as a plain run.
"""

import functools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from jaxrl.config import Population
from jaxrl.storage import metrics, trained
from jaxrl.sweeps.proposals import propose
from jaxrl.sweeps.spec import SCHEDULE, Spec, objection
from jaxrl.training.launch import Launch
from jaxrl.training.plan import Scope, plan

_REPLACED = 0.25  # the share of the trials at the bottom, and of those at the top that they copy
_DRAWN_AFRESH = 0.25  # the chance that a setting owes nothing to the parent's
_ATTEMPTS = 100  # at values that do not clash


def scope(spec: Spec, population: Population) -> Scope:
    rounds = spec.settings.rounds
    return Scope(rounds=[Fraction(n, rounds) for n in range(1, rounds)], in_one_wave=True)


def search(launch: Launch, spec: Spec, population: Population) -> None:
    waves = plan(population, launch.folder, launch.folder.progress(), scope(spec, population))
    if waves and not waves[0].progress.iteration:  # any ancestry was lost with the checkpoint
        population = population.with_trials(propose(spec))
    try:
        launch.execute(population, waves, functools.partial(_select, spec))
    finally:
        if not launch.temporary:  # each save has rewritten the trials
            trained.remember(launch.folder, spec.base.code)


def _select(
    spec: Spec, population: Population, rows: Sequence[metrics.Row]
) -> tuple[dict[int, int], Population]:
    columns, trials, metric = (
        metrics.as_columns(rows),
        list(population.trials),
        spec.settings.ranking,
    )
    env_steps, evaluated = int(rows[0]["env_steps"]), np.isfinite(columns["eval_return"])
    sound, members = (
        set(columns["member"][evaluated]),
        list(map(population.members, range(len(trials)))),
    )
    scores = metric.sign * metric.scores(columns, len(population))
    diverged = np.array([not sound.issuperset(own) for own in members])
    scores = np.where(diverged, np.nan, [scores[list(own)].mean() for own in members])

    order, count = np.argsort(-scores, kind="stable"), max(int(_REPLACED * len(trials)), 1)
    parents = [trial for trial in order[:count] if np.isfinite(scores[trial])]
    losers = {*order[-count:], *np.flatnonzero(diverged)} if parents else set()
    rng, sources = np.random.default_rng([spec.base.run.seed, env_steps]), dict[int, int]()
    for loser in sorted(losers):
        parent = rng.choice(parents)
        if not scores[loser] >= scores[parent]:
            trials[loser] = _child(spec, population.trials[parent], env_steps, rng)
            sources |= zip(members[loser], members[parent], strict=True)
    return sources, population.with_trials(trials)


def _child(
    spec: Spec, parent: Mapping[str, Any], env_steps: int, rng: np.random.Generator
) -> Mapping[str, Any]:
    schedule = parent.get(SCHEDULE, [])
    now = {name: parent[name] for name in spec.dimensions} | {name: x for _, name, x in schedule}
    for _ in range(_ATTEMPTS):
        new = {
            name: each.draw(rng) if rng.random() < _DRAWN_AFRESH else each.near(now[name], rng)
            for name, each in spec.dimensions.items()
        }
        if not objection(spec.base, new):
            changes = [[env_steps, name, x] for name, x in new.items() if x != now[name]]
            return {**parent, SCHEDULE: schedule + changes}
    return parent
