"""Whichever write fails, a folder tells one story, and can be finished as if none had."""

import errno
import itertools
import os
import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from helpers import assert_same
from jaxrl import files
from jaxrl.config import encoders
from jaxrl.files import trees
from jaxrl.learning.episodes import Episodes
from jaxrl.pretraining.supervised import Supervised
from jaxrl.reports import curve
from jaxrl.storage import git, metrics, stored_arrays
from jaxrl.storage.folder import Folder
from probes import Archer, Target

pytestmark = pytest.mark.cpu


class Drifter(Archer):
    """Its policy, and so its score, depends on every step and on the schedule."""

    def step(self, key, state, envs, clock):
        return state + 0.5 - clock.progress / 4, envs, {}


class DriftingEncoder(Supervised):
    def step(self, key, state, envs, clock):
        moved = jax.tree.map(lambda x: x + 1 - clock.progress, state.params)
        return state._replace(params=moved), envs, {}

    def play_episodes(self, key, policy, env, episodes):
        score = jnp.full(episodes, jax.tree.leaves(policy)[0].mean())
        return Episodes(score, jnp.ones(episodes, jnp.int32), {})


TRUST = [Drifter, Target, DriftingEncoder]
SMALL = {"total_steps": 32, "eval_episodes": 4, "progress": False}
ENCODER = SMALL | {"conv": [], "hidden": [], "updates": 1, "batch_size": 16}
CAMERA = {"observation": "camera", "image_height": 18, "map": "loops"}


def train(out, **settings):
    jaxrl.train(Drifter, Target, out=out, **SMALL | settings)


def train_waves(out):  # two, with a save in the middle of each
    train(out, seeds=5, members_per_device=1, checkpoint_every=16, snapshot_every=16)


def pretrain(out):
    jaxrl.train(DriftingEncoder, "lane", env_params=CAMERA, out=out, **ENCODER)


def sweep(out):
    settings = {"seeds": 2, "final_seeds": 2, "members_per_device": 1}
    jaxrl.sweep(Drifter, Target, search={"aim": [0, 1]}, out=out, **SMALL | settings)


def extend(out):
    jaxrl.resume(out, total_steps=64, trust=TRUST, progress=False)


class Disk:
    """Fails one write under a folder; if it `dies`, also every change after it, as in a crash."""

    folder = None

    @classmethod
    def fail(cls, folder, number, dies):
        cls.folder, cls.left, cls.dies = str(folder), number, dies

    @classmethod
    def audit(cls, event, arguments):
        if cls.folder is None:
            return
        writes = event in ("os.rename", "os.link", "shutil.rmtree") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        if writes and str(arguments[0]).startswith(cls.folder):
            cls.left -= 1
            if cls.left == -1 or (cls.left < 0 and cls.dies):
                raise OSError(errno.ENOSPC, "No space left on device")
        elif event == "os.remove" and cls.left < 0 and cls.dies:
            raise OSError(errno.EIO, "Input/output error")


@pytest.fixture(scope="module", autouse=True)
def _quick_files():
    """Orbax, Matplotlib and git would take most of the time, and write only in a transaction."""

    def write(folder, arrays):
        with files.replacing(folder / "state") as file:
            np.savez(file, **arrays)

    def read(folder, wanted, rows):
        with np.load(folder / "state") as file:
            return {k: jax.device_put(file[k][: len(x)], x.sharding) for k, x in wanted.items()}

    sys.addaudithook(Disk.audit)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored_arrays, "write", write)
        patch.setattr(stored_arrays, "read", read)
        patch.setattr(git, "root_of", lambda _: None)
        patch.setattr(os, "fsync", lambda _: None)
        patch.setattr(
            curve, "draw", lambda path, rows, _: files.write_text(path, str(rows["env_steps"]))
        )
        yield


def result(path):
    """All that a user reads of a finished run or sweep; None if it does not claim to be one."""
    if not Folder(path).config.exists():
        return None
    run = jaxrl.open_run(path, trust=TRUST)
    folder, is_sweep = run.folder, run.folder.sweep.exists()
    for wave in folder.progress():
        assert run.policy(wave.first).env_steps == wave.env_steps
    if not run.summary["finished"] or (is_sweep and "best" not in run.summary):
        return None
    columns = metrics.as_columns(metrics.read_rows(folder.metrics))
    return {
        "config": folder.config.read_text(),
        "summary": [str(run.summary.get(key)) for key in ("members", "best", "earlier")],
        "metrics": columns | {"seconds": 0},
        "policies": [policy.parameters for policy in run.policies],
        "snapshots": [run.policy(0, steps).parameters for steps in run.snapshots()],
        "curve": is_sweep or folder.curve.read_text(),
        "encoder": folder.encoder.exists() and trees.flatten(encoders.read(folder.encoder)),
        "winner": is_sweep and result(folder.winner.path),
    }


def names(path):
    return {str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()}


SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("first", "work", "dies"),
    [
        (None, train, False),
        (train, extend, True),
        pytest.param(None, train_waves, True, marks=SLOW),
        pytest.param(train_waves, extend, False, marks=SLOW),
        pytest.param(None, sweep, False, marks=SLOW),
        pytest.param(None, sweep, True, marks=SLOW),
        pytest.param(None, pretrain, False, marks=SLOW),
        pytest.param(pretrain, extend, True, marks=SLOW),
    ],
)
def test_every_write_fails_in_turn(tmp_path, first, work, dies):
    start = tmp_path / "start"
    first(start) if first else start.mkdir()
    work(whole := shutil.copytree(start, tmp_path / "whole"))
    before, after = result(start), result(whole)
    for number in itertools.count():
        folder = shutil.copytree(start, tmp_path / str(number))
        Disk.fail(folder, number, dies)
        try:
            work(folder)
        except (OSError, jaxrl.UsageError) as error:
            assert Disk.left < 0, error  # noqa: PT017
        finally:
            Disk.folder = None
        if Disk.left >= 0:
            break
        found = result(folder)
        is_new = found is not None and found["config"] == after["config"]
        assert_same(found, after if is_new else before)

        if first or not Folder(folder).config.exists():
            work(folder)
        else:
            jaxrl.resume(folder, trust=TRUST, progress=False)
        assert_same(result(folder), after)
        assert names(folder) == names(whole)
    assert number > 15
