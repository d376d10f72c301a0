"""The fused learner in Pallas's interpreter, and compiled for an H100."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from benchmarks import fused as checks
from helpers import TINY, assert_close, interrupted, stored_state, tiny
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.dqn import DQN
from jaxrl.agents.sac import SAC
from jaxrl.engine import devices, offline
from jaxrl.kernels.memory import MOMENTS
from jaxrl.kernels.routines import SHARED_BYTES
from jaxrl.replay import Sample
from jaxrl_envs import Box, Dict, Discrete, MultiDiscrete

pytestmark = pytest.mark.offline_gpu


def compile_for_an_h100(case):
    """Mosaic refuses layouts that the interpreter ignores, and too much shared memory."""
    with offline.compiling_for(offline.H100):
        place = jax.sharding.make_single_device_sharding(devices.available()[0])
    shapes = jax.eval_shape(lambda: case._replace(agent=case.agent.replace(fused=True)))
    shapes = jax.tree.map(lambda x: x.update(sharding=place), shapes)
    text = jax.jit(lambda case: case.learn()).lower(shapes).compile().as_text()
    assert text.count('custom_call_target="mosaic_gpu') == 1


@pytest.fixture
def kernels(monkeypatch):
    """Those that are launched."""
    from jaxrl.kernels import mosaic

    seen, launch = [], mosaic.launch
    monkeypatch.setattr(mosaic, "launch", lambda *x: seen.append(x[0]) or launch(*x))
    return seen


def small_dqn(**settings):
    agent = DQN(**{"hidden": (12, 20), "batch_size": 70, "updates": 2} | settings)
    agent = agent.replace(replay_capacity=1).for_spaces(Box(-9, 9, (2,)), Discrete(2))
    return checks.warmed_up(agent, np.random.default_rng(0))


@pytest.mark.parametrize("seed", [6, 18, 33])  # between them, nearly every option
def test_it_agrees_with_the_plain_path_and_compiles(seed):
    case = checks.random_case(seed)
    assert (errors := checks.errors(case)).agree, errors
    compile_for_an_h100(case)


@pytest.mark.parametrize("actions", [1, 6])
def test_it_takes_sacs_updates(actions):
    agent = SAC(hidden=(12,), batch_size=70, updates=4, output_init=0.3, replay_capacity=1)
    agent = agent.for_spaces(Box(-9, 9, (3,)), Box(-1, 3, (actions,)))
    case = checks.warmed_up(agent, np.random.default_rng(0))
    assert (errors := checks.errors(case)).agree, errors
    compile_for_an_h100(case)


@pytest.mark.parametrize("actions", [3, 12])
def test_it_reads_dictionaries_and_keeps_to_masks(actions):
    seen = Dict(a=Box(-9, 9, (2,)), b=Dict(c=Discrete(3, start=4), d=MultiDiscrete([2, 3])))
    agent = DQN(hidden=(12,), batch_size=20, updates=2, replay_capacity=1)
    agent, shape = agent.for_spaces(seen, Discrete(actions)), (2, 20)
    before, after = (seen.sample(jax.random.key(seed), shape) for seed in range(2))
    random = np.random.default_rng(0)
    taken, numbers = (
        random.integers(actions, size=shape, dtype=np.int32),
        random.random((2, *shape), np.float32),
    )
    batches = Sample(before, taken, *numbers, after, None, random.random((*shape, actions)) < 0.4)
    case = checks.Case(agent, jax.jit(agent.init)(jax.random.key(0)).learner, batches)
    assert (errors := checks.errors(case)).agree, errors
    compile_for_an_h100(case)


def test_a_broken_gradient_does_not_agree(monkeypatch):
    from jaxrl.kernels import mosaic

    def too_large(a, b, product=mosaic._product):
        """Only a weight's gradient has its left operand in shared memory."""
        return product(a, b) * (1 if isinstance(a, jax.Array) else 1.05)

    monkeypatch.setattr(mosaic, "_product", too_large)
    assert not checks.errors(small_dqn(layer_norm=False)).agree


def test_the_widest_networks_leave_their_moments_outside(kernels):
    agent = DDPG(critics=2, policy_delay=2, updates=2, batch_size=8, replay_capacity=1)
    agent = agent.for_spaces(Box(-9, 9, (4,)), Box(-1, 1, (1,)))
    case = checks.warmed_up(agent, np.random.default_rng(0))
    assert (errors := checks.errors(case)).agree, errors
    assert MOMENTS not in kernels[0].rows
    assert 0.97 * SHARED_BYTES < kernels[0].shared_bytes <= SHARED_BYTES
    compile_for_an_h100(case)
    wider = case.agent.replace(hidden=(64, 80), fused=True)
    learner = jax.eval_shape(lambda: wider.init(jax.random.key(0)).learner)
    with pytest.raises(jaxrl.UsageError, match="KiB of shared memory"):
        jax.eval_shape(checks.Case.learn, checks.Case(wider, learner, case.batches))


def test_a_preset_64_wide_keeps_its_moments_on_the_chip(kernels):
    with offline.compiling_for(offline.H100):
        jaxrl.build("ddpg", "cartpole_continuous", fused=True)
    assert MOMENTS in kernels[0].rows


def test_a_gradient_through_the_kernel_is_refused():
    case = small_dqn(hidden=())

    def loss(rate):
        agent = case.agent.replace(learning_rate=rate, fused=True)
        return case._replace(agent=agent).learn()[1]["loss"]

    with pytest.raises(jaxrl.UsageError, match="cannot be differentiated"):
        jax.eval_shape(jax.grad(loss), 0.01)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda x: x - x.mean(), "a sum over their batch"), (jnp.sort, "the operation sort")],
)
def test_updates_that_cannot_be_tiled_are_refused(change, cause):
    class Changed(DQN):
        def targets(self, learner, batch):
            return change(super().targets(learner, batch))

    case = small_dqn(hidden=())
    agent = Changed(hidden=(), fused=True).for_spaces(Box(-9, 9, (2,)), Discrete(2))
    with pytest.raises(jaxrl.UsageError, match=cause):
        jax.eval_shape(case._replace(agent=agent).learn)


def test_each_member_has_its_own_numbers():
    case = small_dqn(hidden=(12,))

    def learn(rate, period, is_fused):
        agent = case.agent.replace(learning_rate=rate, target_period=period, fused=is_fused)
        return case._replace(agent=agent).learn()

    each = jax.jit(jax.vmap(learn, (0, 0, None)), static_argnums=2)
    numbers = np.float32([0.1, 0.01, 0]), np.int32([1, 2, 3])
    with checks.interpreted():
        together = jax.device_get(each(*numbers, True))
    assert_close(together, each(*numbers, False), 1e-4)


def test_a_run_trained_fused_resumes_on_a_cpu(tmp_path, kernels):
    settings = {"total_steps": 8 * TINY["log_every"], "checkpoint_every": 64}
    with checks.interpreted():
        interrupted(tmp_path / "fused", 128, fused=True, **settings)
    assert len(kernels) == 1
    assert not jaxrl.open_run(tmp_path / "fused").summary["finished"]
    run, plain = jaxrl.resume(tmp_path / "fused"), tiny(out=tmp_path / "plain", **settings)
    assert len(kernels) == 1
    assert_close(stored_state(run.path), stored_state(plain.path), 1e-3)
    assert_close(run.metrics["loss"], plain.metrics["loss"], 1e-3)
    assert jaxrl.evaluate(run.path, episodes=4)["episodes"] == 4
