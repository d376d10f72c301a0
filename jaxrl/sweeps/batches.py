"""Searches that train every trial to its end: a grid, random draws, and Optuna's batches."""

from jaxrl.config import Population
from jaxrl.engine import hosts
from jaxrl.files import transactions
from jaxrl.storage import Folder
from jaxrl.sweeps.proposals import propose
from jaxrl.sweeps.results import Sweep
from jaxrl.sweeps.spec import Spec
from jaxrl.training.launch import Launch
from jaxrl.training.plan import Scope, plan


def scope(spec: Spec, population: Population) -> Scope:
    """The latest batch, so that it is laid out alike whether or not the sweep was stopped."""
    newest, seeds = population.newest, spec.base.run.seeds
    old_trials = [(0, 0), *population.history.earlier_sizes][-1][0]
    added = len(population.trials) - old_trials
    if spec.settings.method != "optuna" or not added:
        return Scope(newest)
    last_batch = (added - 1) % spec.settings.batch + 1
    return Scope(newest[-last_batch * seeds :])


def search(launch: Launch, spec: Spec, population: Population) -> None:
    folder = launch.folder
    launch.execute(population, plan(population, folder, folder.progress(), scope(spec, population)))
    while len(population.trials) < spec.settings.trials:
        ranked = [trial.settings for trial in Sweep(folder.path, spec.base.code).trials]
        batch = propose(spec, ranked)
        population = population.with_trials([*population.trials, *batch])
        waves = plan(population, folder, folder.progress(), scope(spec, population))
        with transactions.changing(folder.path) as path:
            if hosts.is_primary():
                Folder(path).write_trials(population)
        launch.going_on().execute(population, waves)
