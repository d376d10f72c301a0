import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.extend.core
import numpy as np
import orbax.checkpoint as ocp

import jaxrl
from jaxrl.storage import checkpoints

# One small shape that many tests share, and so compile once.
TINY = {
    "total_steps": 1280,
    "num_envs": 8,
    "rollout_steps": 4,
    "updates": 2,
    "batch_size": 16,
    "replay_capacity": 320,
    "n_step": 3,
    "hidden": [8],
    "eval_episodes": 4,
    "log_every": 32,
}
GAMES = Path(__file__).parent / "data" / "tic_tac_toe_games.txt"
RAINBOW = {"dueling": True, "prioritized": True, "atoms": 11}


def tiny(environment="cartpole", algorithm="dqn", **settings):
    return jaxrl.train(algorithm, environment, progress=False, **TINY | settings)


def tiny_arguments(**settings):
    return [f"{key}={value}" for key, value in (TINY | settings).items()]


def launch(*arguments, cwd=None, **environment):
    paths = os.pathsep.join([str(Path(__file__).parent), *map(os.path.abspath, sys.path)])
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": paths} | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, seconds=400):
    try:
        stdout, stderr = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def command(*arguments, **options):
    done = finish(launch("-m", "jaxrl", *arguments, **options))
    assert done.returncode == 0, done.stderr
    return done


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, finish(process).stderr
        assert time.monotonic() < deadline
        time.sleep(0.002)


def stored_state(folder):
    """Every array of every wave's last checkpoint, read by Orbax alone."""
    arrays = {}
    for wave in sorted(Path(folder, "checkpoints").iterdir()):
        path = (checkpoints.latest(wave) / "state").absolute()
        reader = ocp.PyTreeCheckpointer()
        names = reader.metadata(path).item_metadata.tree
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        first, last = map(int, wave.name.split("-"))
        rows = (last - first + 1) * jaxrl.open_run(folder).config["shards"]  # less any padding
        restored = reader.restore(path, restore_args=as_numpy)
        arrays[wave.name] = {name: array[:rows] for name, array in restored.items()}
    assert arrays
    return arrays


def products(jaxpr):
    """Its matrix products and convolutions, at any depth."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from products(inner)


def assert_same(first, second):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    jax.tree.map(np.testing.assert_array_equal, first, second)


def assert_close(first, second, tolerance=1e-5):
    def close(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    jax.tree.map(close, first, second)


def assert_same_run(first, second):
    assert_same(stored_state(first), stored_state(second))
    first, second = jaxrl.open_run(first), jaxrl.open_run(second)
    assert_same(first.metrics | {"seconds": 0}, second.metrics | {"seconds": 0})
    assert first.summary["members"] == second.summary["members"]


def interrupted(folder, env_steps, **settings):
    def on_row(row):
        if row["env_steps"] == env_steps and row["member"] == settings.get("seeds", 1) - 1:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        tiny(out=folder, callback=on_row, **settings)
