"""Search and self-play beside mctx + pgx. The peer gets the faster of one device and one a core."""

import itertools
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import Result, compare_rates, peer
from jaxrl.bench import searching
from jaxrl.bench.learning import time_training
from jaxrl.engine import devices
from jaxrl.training.display import short

REPEATS = 3
_OPENING, _MIDDLE_GAME = 2, 16  # moves played
_PRIORS = (searching.FLAT, searching.PEAKED)


def search() -> Iterator[Result]:
    """Each row is the worst of openings and middle games, with flat and peaked priors."""
    sizes = (256, 1024) if devices.on_cpu() else (1024, 16_384)
    for rule, games, simulations in itertools.product(searching.RULES, sizes, (32, 128)):
        cases = itertools.product((_OPENING, _MIDDLE_GAME), _PRIORS)
        ours = [searching.time_search(rule, games, simulations, 7, *case).seconds for case in cases]
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "work.npz")
            openings, middle = (searching.positions(games, n)[0] for n in (_OPENING, _MIDDLE_GAME))
            np.savez(file, openings=openings, middle_games=middle, **searching.weights())
            work = {"file": str(file), "rule": rule, "simulations": simulations}
            layouts = _in_each_layout("search", work | {"sharpnesses": _PRIORS})
        mine, theirs = np.median(ours, axis=-1), np.median(layouts, axis=-1).min(axis=0)
        worst, ratios = np.argmin(theirs / mine), theirs / mine
        title = f"{rule}, {games:,} games, {simulations} simulations (at best {ratios.max():.1f}×)"
        rates = (f"{short(games * simulations / x[worst])} simulations/s" for x in (mine, theirs))
        yield Result(title, *rates, ratios[worst])


def self_play() -> Iterator[Result]:
    scale = 1 if devices.on_cpu() else 16
    sizes = {
        "num_envs": 512 * scale,
        "rollout_steps": 16,
        "updates": 16,
        "batch_size": 1024 * scale,
    }
    for rule, hidden in (("gumbel", (64, 64)), ("puct", (64, 64)), ("gumbel", (256, 256))):
        iterations, work = 4, sizes | {"simulations": 32, "hidden": hidden}
        ours = time_training(
            "alphazero",
            "connect_four",
            REPEATS,
            **work,
            preset="none",
            network="mlp",
            search=rule,
            shards=0,
            total_steps=iterations * sizes["num_envs"] * sizes["rollout_steps"],
            eval_simulations=0,
        )
        layouts = _in_each_layout("self_play", work | {"rule": rule, "iterations": iterations})
        title = f"Self-play, {rule}, {hidden[0]}×{hidden[1]}, {sizes['num_envs']:,} games"
        yield compare_rates(title, ours.steps, ours.seconds, min(layouts, key=statistics.median))


def _in_each_layout(name: str, work: dict[str, Any]) -> list[Any]:
    return [
        peer("mctx", name=name, work=work | {"repeats": REPEATS}, sharded=s)
        for s in harness.layouts()
    ]
