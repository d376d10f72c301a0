"""The work of `jaxrl bench`, which is the same on every machine."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from jaxrl.bench.convolving import time_atari_sized
from jaxrl.bench.learning import time_training
from jaxrl.bench.searching import RULES, time_search, time_tower
from jaxrl.bench.stepping import time_environment
from jaxrl.bench.timing import Timing

VERSION = 2  # raise it whenever a row's work changes, through a preset too

# The score's rows: two small trainings, a wide simulator, a wide training, a search and a large
# network. All are quick, and none is ever skipped as too slow.
SCORED = (
    *("solve cartpole", "solve pendulum", "step cartpole/262144", "dqn/4096"),
    *("search gumbel/1024", "dqn atari-sized/256"),
)
_SOLVED = {"cartpole": 475, "pendulum": -200, "gridworld": 0.68, "tic_tac_toe": 0.88}


class Workload(NamedTuple):
    name: str
    measure: Callable[[int], Timing]  # from the number of repeats
    quick: bool = False
    learned: float | None = None  # the median return below which a run has no score
    curve: str = ""  # each rung of a curve runs only if the one before it was quick enough
    size: int = 0
    cost: float = 0  # in any unit that its curve shares
    series: str = ""  # its curve's title, if a report draws it
    fused: bool = False  # so that only some GPUs can run it
    gpu_only: bool = False
    solves: bool = False  # its seconds are the time to a solved task


def workloads() -> Iterator[Workload]:
    """What is most often cited comes first, in case the suite is stopped."""
    yield from _solving()
    yield from _heavy()
    yield from _fused()
    yield from _environments()
    yield from _searches()
    yield from _dqn_scaling()
    yield from _end_to_end()
    yield from _precisions()


def _training(algorithm: str, environment: str, **settings: Any) -> Callable[[int], Timing]:
    return functools.partial(time_training, algorithm, environment, **settings)


def _solving() -> Iterator[Workload]:
    """Whole presets. The name has the algorithm unless it is the task's first."""
    for name, algorithm, preset in (
        ("cartpole", "dqn", "default"),
        ("pendulum", "ddpg", "default"),
        ("gridworld", "q_learning", "default"),
        ("tic_tac_toe", "alphazero", "default"),
        ("cartpole, rainbow", "dqn", "rainbow"),
        ("cartpole, pqn", "pqn", "default"),
        ("cartpole, ppo", "ppo", "default"),
        ("cartpole, ppo memory", "ppo", "memory"),
        ("pendulum, td3", "td3", "default"),
        ("pendulum, sac", "sac", "default"),
        ("pendulum, ppo", "ppo", "default"),
    ):
        task = name.partition(",")[0]
        measure = _training(algorithm, task, preset=preset)
        quick = name in ("cartpole", "pendulum")
        yield Workload(f"solve {name}", measure, quick, _SOLVED[task], solves=True)


def _heavy() -> Iterator[Workload]:
    """Convolutions, which are enough work to load an accelerator."""
    for precision in ("float32", "bfloat16"):
        is_half = precision == "bfloat16"
        for batch in (256, 2048, 8192):
            yield Workload(
                f"dqn atari-sized/{batch}" + ", bfloat16" * is_half,
                functools.partial(time_atari_sized, batch, bfloat16=is_half),
                quick=batch == 256 and not is_half,
                curve=f"atari {precision}",
                size=batch,
                cost=batch,
                series="" if is_half else "DQN at Atari's size, by batch",
            )
    for games in (128, 1024, 8192):
        yield Workload(
            f"search tower/{games}",
            functools.partial(time_tower, games, 32),
            curve="tower",
            size=games,
            cost=games,
            series="Search with a residual tower, by games",
        )


def _fused() -> Iterator[Workload]:
    """The first two presets again, with a member on each multiprocessor."""
    for algorithm, environment in (("dqn", "cartpole"), ("ddpg", "pendulum")):
        for members in (1, 128, 2048):
            name = f"fused {environment}/{members} member{'s' * (members > 1)}"
            measure = _training(algorithm, environment, seeds=members, fused=True)
            yield Workload(name, measure, learned=_SOLVED[environment], fused=True)


def _environments() -> Iterator[Workload]:
    for name, copies, steps, parameters in (
        ("cartpole_continuous", 4096, 1000, {}),
        ("pendulum", 4096, 1000, {}),
        ("gridworld", 4096, 1000, {}),
        ("tic_tac_toe", 4096, 256, {}),
        ("connect_four", 4096, 256, {}),
        ("deeptraffic", 512, 67, {}),
        ("deeptraffic 11 cars", 512, 256, {"cars": 11}),
        ("lane", 1024, 256, {}),
        ("lane camera", 128, 64, {"observation": "camera"}),
    ):
        for times in (1, 64):  # the first suits a CPU, and the second an accelerator
            measure = functools.partial(
                time_environment, name.split()[0], times * copies, steps, **parameters
            )
            quick = times == 1 and name in ("pendulum", "gridworld", "connect_four")
            title = f"step {name}/{times * copies}"
            yield Workload(title, measure, quick, curve=f"step {name}", cost=times)
    for copies in (64 * 8**power for power in range(9)):
        steps = min(max(2**24 // copies, 16), 1000)
        yield Workload(
            f"step cartpole/{copies}",
            functools.partial(time_environment, "cartpole", copies, steps),
            quick=copies in (64, 4096, 2**18),
            curve="step cartpole",
            size=copies,
            cost=copies * steps,
            series="CartPole alone, by environments",
        )


def _searches() -> Iterator[Workload]:
    for rule in RULES:
        for games in (1024, 65_536):
            measure = functools.partial(time_search, rule, games, 32)
            quick = (rule, games) == ("gumbel", 1024)
            yield Workload(f"search {rule}/{games}", measure, quick, curve=rule, cost=games)


def lean_dqn(envs: int, iterations: int = 100, **settings: Any) -> Callable[[int], Timing]:
    """CartPole with a 64×64 network, and a sample replayed for every four steps."""
    sizes = {"num_envs": envs, "updates": 8, "batch_size": envs // 4, "hidden": (64, 64)}
    lengths = {"total_steps": 8 * envs * iterations, "replay_capacity": 8 * envs * iterations // 4}
    return _training("dqn", "cartpole", **sizes | lengths | {"learning_rate": 0.01} | settings)


def _dqn_scaling() -> Iterator[Workload]:
    rung = functools.partial(Workload, learned=300)
    for envs in (64 * 8**power for power in range(6)):
        iterations = 800 if envs < 512 else 100
        yield rung(
            f"dqn/{envs}",
            lean_dqn(envs, iterations),
            quick=envs == 4096,
            curve="environments",
            size=envs,
            cost=envs * iterations,
            series="DQN, by environments",
        )
    for members in (2, 16, 128, 2048):
        yield rung(
            f"solve cartpole/{members} members",
            _training("dqn", "cartpole", seeds=members),
            quick=members == 16,
            learned=_SOLVED["cartpole"],
            curve="members",
            size=members,
            cost=members,
            series="The CartPole preset, by members",
        )
    count = jax.device_count()
    for shards in (2**power for power in range(count.bit_length() * (count > 1))):
        yield rung(
            f"dqn/8192 a device, on {shards}",
            lean_dqn(8192 * shards, shards=shards),
            curve="devices",
            size=shards,
            cost=1,
            series="Data-parallel DQN, by devices",
        )


def _end_to_end() -> Iterator[Workload]:
    """Presets, cut short. Each bar is above what an untrained policy scores."""
    learning = {"hidden": (64, 64), "optimizer": "adam", "learning_rate": 0.01, "shards": 1}
    sizes = {"total_steps": 122_880, "updates": 16, "batch_size": 512, "replay_capacity": 65_536}
    bare = {"opponent": "random", "eval_simulations": 0, "eval_episodes": 1024}
    measure = _training("alphazero", "connect_four", **learning, **sizes, **bare)
    yield Workload("self-play connect_four", measure, learned=0.77)
    measure = _training("dqn", "deeptraffic", total_steps=204_800, replay_capacity=204_800)
    yield Workload("dqn deeptraffic", measure, learned=63)
    measure = _training("ddpg", "lane", total_steps=512_000)
    yield Workload("ddpg lane", measure, learned=500)
    pixels = {"preset": "pixels", "total_steps": 64_000, "replay_capacity": 64_000}
    for name, settings in (("", {}), (", deterministic", {"deterministic_gpu": True})):
        measure = _training("ddpg", "pendulum", **pixels, **settings)
        yield Workload(f"ddpg pendulum pixels{name}", measure, learned=-500, gpu_only=bool(name))


def _precisions() -> Iterator[Workload]:
    """Networks so wide that their products are nearly all of the work."""
    for precision in ("float32", "bfloat16"):
        for width in (512, 2048):
            settings = {"hidden": (width, width), "learning_rate": 1 / width, "batch_size": 1024}
            measure = lean_dqn(1024, 40, bfloat16=precision == "bfloat16", **settings)
            name = f"dqn {width} wide, {precision}"
            yield Workload(name, measure, learned=100, curve=precision, cost=width**2)
