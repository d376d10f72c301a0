"""The fused learner's checks. Neither needs a GPU.

`python -m benchmarks.fused agreement [CASES]` compares the kernel with the plain path on random
networks and settings. It runs on a GPU that can take it, and otherwise in Pallas's interpreter.

`python -m benchmarks.fused scores [SEEDS]` trains presets with the kernel's rounding.
"""

import contextlib
import functools
import statistics
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
import jaxrl_envs
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.dqn import DQN
from jaxrl.agents.sac import SAC
from jaxrl.engine import devices, footprint, member
from jaxrl.engine.program import program_for
from jaxrl.kernels import fused, support
from jaxrl.learning import updates
from jaxrl.learning.packing import Packed
from jaxrl.networks import layers
from jaxrl.replay import Sample
from jaxrl_envs import Box, Discrete
from jaxrl_envs.short_axes import SHORT

FIRST_SEED = 7000  # no preset was tuned on these
TRAINED = (
    ("dqn", "cartpole", {}, 475),
    ("dqn", "cartpole", {"hidden": (32, 32)}, 475),  # the preset has no product to round
    ("ddpg", "pendulum", {}, -200),
    ("ddpg", "pendulum", {"preset": "td3"}, -200),
)


@contextlib.contextmanager
def _replaced(*patches: Any) -> Iterator[None]:
    """No run's trace is carried in or out, and no device is refused."""
    with contextlib.ExitStack() as stack:
        for forget in (
            member.iterate.clear_cache,
            footprint.measure.cache_clear,
            program_for.cache_clear,
        ):
            forget()
            stack.callback(forget)
        for patch in (*patches, mock.patch.object(support, "obstacle", return_value="")):
            stack.enter_context(patch)
        yield


@contextlib.contextmanager
def interpreted() -> Iterator[None]:
    """Inside, the kernel runs in Pallas's interpreter. A race between members is an error."""
    from jax._src.pallas.mosaic_gpu.interpret.gpu_callbacks import get_races
    from jax.experimental.pallas import mosaic_gpu as plgpu

    how = plgpu.InterpretGPUParams(detect_races=True)
    with _replaced(
        mock.patch.object(plgpu, "kernel", functools.partial(plgpu.kernel, interpret=how))
    ):
        yield
        jax.effects_barrier()
        assert not get_races().races_found


def emulated() -> contextlib.AbstractContextManager[None]:
    """Inside, `fused=true` takes the plain path, but rounds its updates as the kernel does."""
    return _replaced(mock.patch.object(fused, "repeat", _emulate))


def _emulate(cycle: updates.Cycle, learner: Any, batches: Any) -> Any:
    def dense(kernel: jax.Array, bias: jax.Array, parts: list[jax.Array], dtype: Any) -> jax.Array:
        if dtype is None or min(kernel.shape) <= SHORT:
            return layers._product(kernel, bias, parts, None)
        return _rounded_product(kernel, jnp.concatenate(parts)) + bias

    form = layers.PLAIN._replace(dense=dense)
    with mock.patch.multiple(layers, PLAIN=form, FUSING=form):
        return updates.repeat(cycle, learner, batches, lambda gradient: gradient)


def _rounded(x: jax.Array) -> jax.Array:
    return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)


@jax.custom_vjp
def _rounded_product(kernel: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.matmul(_rounded(kernel), _rounded(x), precision="highest")


def _backward(operands: tuple[jax.Array, jax.Array], error: jax.Array) -> tuple[jax.Array, ...]:
    """The kernel rounds each sample's error before it divides by the batch's size."""
    (kernel, x), size = operands, error.shape[1]
    whole = error * size
    return _rounded_product(whole, x.T) / size, _rounded_product(kernel.T, whole) / size


_rounded_product.defvjp(lambda *operands: (_rounded_product(*operands), operands), _backward)


class Case(NamedTuple):
    agent: DQN | DDPG | SAC
    learner: Any
    batches: Any

    def learn(self) -> Any:
        start = jaxrl.Clock(jnp.int32(0), jnp.float32(0))
        return self.agent.learn(self.agent.optimizing.learning_rate, start, *self[1:])

    def learned(self, **settings: Any) -> Any:
        changed = self._replace(agent=self.agent.replace(**settings))
        if changed.agent.fused:  # traced afresh, since it may be emulated or interpreted
            return jax.device_get(_jit(lambda case: case.learn())(changed))
        with jax.default_matmul_precision("highest"):
            return jax.device_get(_jit(Case.learn)(changed))


@functools.lru_cache(maxsize=4)
def _jit(function: Any) -> Any:
    """Each program runs once or twice, so a CPU's are not worth optimising."""
    options = {"xla_backend_optimization_level": 0} if devices.on_cpu() else None
    return jax.jit(function, compiler_options=options)


def random_case(seed: int) -> Case:
    """Even seeds give DQN and odd ones DDPG. The learner has taken some steps already."""
    random, is_dqn = np.random.default_rng(seed), seed % 2 == 0

    def one_of(*choices: Any) -> Any:
        return choices[random.integers(len(choices))]

    widths = (1, 5, 8, 9, 17, 24, 32, 33, 48, 64, *(70, 100) * is_dqn)
    settings = {
        "hidden": tuple(one_of(*widths) for _ in range(one_of(0, 1, 2, 2, 2, 3))),
        "layer_norm": one_of(True, False),
        "batch_size": one_of(1, 7, 63, 64, 65, 100, 128),
        "updates": 4,
        "replay_capacity": 1,
        "target_network": one_of(True, True, False),
        "tau": random.uniform(0.01, 1),
        "optimizer": one_of("adam", "adam", "rmsprop", "sgd"),
        "learning_rate": 10 ** random.uniform(-3, -2),
        "momentum": one_of(0.0, 0.9, 0.9),
        "weight_decay": one_of(0.0, 0.1),
        "max_grad_norm": one_of(0.0, 0.1, 10.0),
    }
    seen = one_of(
        *(Box(-9, 9, shape) for shape in ((1,), (4,), (8,), (11,), (3, 7))),
        Discrete(5),
        Discrete(20),
    )
    if is_dqn:
        actions: Any = Discrete(one_of(1, 2, 3, 8, 9, 18))
        agent: Any = DQN(
            **settings,
            double=one_of(True, False),
            dueling=one_of(True, False),
            loss=one_of("huber", "squared"),
            huber_delta=random.uniform(0.3, 2),
            target_period=one_of(1, 3),
        )
    else:
        actions = Box(-1, 3, one_of((1,), (1,), (2,), (2, 3), (10,)))
        agent = DDPG(
            **settings,
            critics=one_of(1, 2),
            policy_delay=one_of(1, 2),
            action_layer=int(random.integers(len(settings["hidden"]) + 1)),
            critic_l2=one_of(0.0, 0.01),
            output_init=0.3,
        )
    agent = agent.for_spaces(seen, actions)
    return warmed_up(agent, random, has_gaps=one_of(True, False))


def warmed_up(agent: Any, random: np.random.Generator, has_gaps: bool = False) -> Case:
    """On random samples, of which some have no target if it `has_gaps`."""
    shape = (agent.updates, agent.batch_size)

    def drawn(space: Any) -> np.ndarray:
        if isinstance(space, Discrete):
            return random.integers(space.n, size=shape, dtype=np.int32)
        return random.standard_normal((*shape, *space.shape), np.float32)

    def batches() -> Any:
        seen, action, after = map(
            drawn, (agent.observation_space, agent.action_space, agent.observation_space)
        )
        reward, discount = random.random((2, *shape), np.float32)
        sample = Sample(
            seen,
            action,
            3 * reward,
            discount,
            after,
            random.random(shape) < 0.8 if has_gaps else None,
        )
        if isinstance(agent, DQN):
            return sample
        scales = (1, 1) if isinstance(agent, SAC) else (0.4,)
        return sample, *(x * drawn(agent.action_space).reshape(*shape, -1) for x in scales)

    first = _jit(lambda key: agent.init(key).learner)(jaxrl_envs.key(int(random.integers(2**31))))
    return Case(agent, Case(agent, first, batches()).learned()[0], batches())


class Errors(NamedTuple):
    """Distances between results, over the size of the plain path's change."""

    kernel: float  # the weights', from the plain path in float32
    bfloat16: float  # likewise, of the plain path with bfloat16=true
    from_emulation: float  # the kernel's, in the worst of all the learner's arrays and the metrics

    @property
    def agree(self) -> bool:
        """The first two are separate draws of much the same noise, so either may be the larger."""
        return self.kernel <= 2 * self.bfloat16 + 1e-4 and self.from_emulation <= 5e-3


def errors(case: Case) -> Errors:
    plain, narrow = case.learned(), case.learned(bfloat16=True)
    with emulated():
        emulation = case.learned(fused=True)
    with interpreted() if support.obstacle(jax.devices()[0]) else contextlib.nullcontext():
        kernel = case.learned(fused=True)
    assert jax.tree.map(jax.typeof, kernel) == jax.tree.map(jax.typeof, plain)

    def weights(learner: Any) -> np.ndarray:
        parts = jax.tree.leaves(learner, lambda x: isinstance(x, Packed))
        return np.concatenate([a.ravel() for x in parts if isinstance(x, Packed) for a in x.arrays])

    def distance(x: Any, wanted: Any, start: Any) -> float:
        change = np.linalg.norm(np.ravel(wanted - start)) + 1e-5 * np.linalg.norm(np.ravel(wanted))
        return float(np.linalg.norm(np.ravel(x - wanted)) / (change + 1e-12))

    start = case.learner, dict.fromkeys(plain[1], 0)
    return Errors(
        *(distance(*map(weights, (x[0], plain[0], case.learner))) for x in (kernel, narrow)),
        float(np.max(jax.tree.leaves(jax.tree.map(distance, kernel, emulation, start)))),
    )


def agreement(cases: int) -> list[Errors]:
    found = []
    for seed in range(cases):
        try:
            found.append(each := errors(random_case(seed)))
            print(seed, each, "" if each.agree else "DISAGREES", file=sys.stderr)
        except jaxrl.UsageError as refusal:
            print(seed, refusal, file=sys.stderr)
    return found


def scores(seeds: int) -> None:
    for algorithm, environment, settings, solved in TRAINED:
        for is_fused in (True, False):
            common = {"seed": FIRST_SEED, "seeds": seeds, "preset_scale": 1, "progress": False}
            with emulated():
                run = jaxrl.train(algorithm, environment, fused=is_fused, **common, **settings)
            print(
                f"{algorithm} {environment} {settings}, {'rounded' if is_fused else 'plain'}: "
                f"{(run.returns >= solved).sum()} of {seeds} reach {solved}; "
                f"mean {run.returns.mean():.1f}, worst {run.returns.min():.1f}",
                flush=True,
            )


if __name__ == "__main__":
    devices.set_up()
    number = int(sys.argv[2]) if sys.argv[2:] else 20
    if sys.argv[1:2] == ["scores"]:
        scores(number)
    else:
        every = agreement(number)
        print(f"{sum(each.agree for each in every)} of {len(every)} agree")
        for name, values in zip(Errors._fields, zip(*every, strict=True), strict=True):
            print(f"{name}: median {statistics.median(values):.2g}, worst {max(values):.2g}")
