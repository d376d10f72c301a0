import re

import jax
import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import GAMES, TINY, assert_close, assert_same, tiny
from jaxrl.agents import ALGORITHMS
from jaxrl.config.configuring import configure
from jaxrl.config.population import Population
from jaxrl.engine import devices, footprint, layout
from jaxrl.engine.layout import Layout
from jaxrl.engine.member import Chunk, Member
from jaxrl.engine.program import Program, program_for
from jaxrl.training.timetable import Timetable
from probes import Bandit, Constant

ALONE = Layout(1, 1, 1, 1)


def member(seed=0, **settings):
    return Population(configure("dqn", "cartpole", TINY | settings | {"seed": seed})).member(0)


def train(members, shape, stops):
    program = program_for(members[0].signature(), shape, TINY["eval_episodes"])
    program.compile(["init", "learn"])
    placed = program.place([each.as_arrays() for each in members])
    state = program.init(placed)
    for start, stop in zip([0, *stops], stops, strict=False):
        state, _ = program.advance(placed, state, Chunk(start, stop, 40, start == 0))
    return jax.device_get(state)


PAIRS = [
    ("q_learning", "gridworld", "default", 3),
    ("dqn", "gridworld", "default", 1),
    ("dqn", "cartpole", "default", 3),
    ("dqn", "deeptraffic", "eleven", 3),
    ("pqn", "cartpole", "default", 3),
    ("ppo", "pendulum", "default", 1),
    ("ddpg", "cartpole_continuous", "default", 1),
    ("ddpg", "pendulum", "pixels", 1),
    ("ddpg", "pendulum", "paper", 3),
    ("ddpg", "lane", "default", 3),
    ("td3", "pendulum", "default", 1),
    ("sac", "pendulum", "default", 3),
    ("alphazero", "tic_tac_toe", "none", 3),
    ("alphazero", "connect_four", "large", 1),
    ("imitation", "tic_tac_toe", "default", 3),
    ("supervised", "lane", "default", 3),
    ("vae", "lane", "default", 1),
]


def test_every_agent_and_environment_is_lowered():
    assert {pair[0] for pair in PAIRS} == set(ALGORITHMS)
    assert {pair[1] for pair in PAIRS} == set(jaxrl_envs.ENVIRONMENTS)


@pytest.mark.parametrize(("algorithm", "environment", "preset", "width"), PAIRS)
@pytest.mark.slow
def test_every_program_lowers_for_cuda_and_tpu_without_a_host_callback(
    algorithm, environment, preset, width
):
    given = {"games": GAMES, "held_out": 0.5} if algorithm == "imitation" else {}
    config = configure(algorithm, environment, given, preset=preset)
    program = Program(Member(config.agent, config.env, 0).signature(), Layout(width, 1, 1, 1), 4)
    for part in ["init", "learn", "evaluate"] + ["warm_up"] * (config.agent.warmup_iterations > 0):
        function, arguments = program.function(part)
        exported = jax.export.export(function, platforms=["cuda", "tpu"])(*arguments)
        assert exported.platforms == ("cuda", "tpu")
        assert not re.search(
            r"@\w*callback|stablehlo.(infeed|outfeed|send|recv)", exported.mlir_module()
        )


def lowered(layout=ALONE, **settings):
    function, arguments = Program(member(**settings).signature(), layout, 4).function("learn")
    return function.lower(*arguments)


def test_the_program_does_not_grow_with_the_work():
    small = len(lowered(updates=2, rollout_steps=2, n_step=2).as_text())
    assert len(lowered(updates=1000, rollout_steps=1000, n_step=100).as_text()) < 1.1 * small


@pytest.mark.cpu
@pytest.mark.parametrize(
    ("shape", "num_envs", "rollout_steps", "n_step"),
    [
        (ALONE, 8, 4, 3),
        (ALONE, 1, 1, 3),
        (Layout(3, 2, 1, 1), 8, 1, 1),
        (Layout(1, 1, 2, 2), 8, 4, 3),
    ],
)
@pytest.mark.parametrize("updates", [1, 2])
@pytest.mark.parametrize("prioritized", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_replay_is_never_copied(shape, num_envs, rollout_steps, n_step, updates, prioritized):
    sizes = {"num_envs": num_envs, "rollout_steps": rollout_steps, "replay_capacity": 4_000_000}
    sizes |= {"n_step": n_step, "updates": updates, "prioritized": prioritized}
    memory = lowered(shape, **sizes).compile(devices.compiler_options(True)).memory_analysis()
    assert memory.temp_size_in_bytes < 500_000
    assert memory.output_size_in_bytes - memory.alias_size_in_bytes < 500_000


@pytest.mark.cpu
def test_nor_is_it_when_episodes_never_terminate():
    settings = TINY | {"rollout_steps": 1, "updates": 1, "replay_capacity": 4_000_000}
    signature = Population(configure("ddpg", "pendulum", settings)).member(0).signature()
    function, arguments = Program(signature, Layout(2, 1, 1, 1), 4).function("learn")
    assert function.lower(*arguments).compile().memory_analysis().temp_size_in_bytes < 500_000


@pytest.mark.cpu
@pytest.mark.parametrize("shape", [ALONE, Layout(2, 1, 1, 1)])
def test_frames_are_never_copied_either(shape):
    settings = {
        "env.observation": "pixels",
        "frame_stack": 2,
        "replay_capacity": 400_000,
        "env.max_steps": 20,
    }
    memory = lowered(shape, **settings).compile(devices.compiler_options(True)).memory_analysis()
    assert memory.temp_size_in_bytes < 20e6  # the frames take 800 MB, and the cut-off ones 80


@pytest.mark.cpu
def test_chunk_size_changes_nothing():
    assert_same(train([member()], ALONE, [30]), train([member()], ALONE, [1, 2, 13, 29, 30]))


@pytest.mark.cpu
def test_a_member_matches_its_solo_run_and_seeds_differ_in_everything():
    members = [
        member(0),
        member(1, learning_rate=0.001),
        member(2, **{"env.gravity": 20}),
        member(3),
    ]
    together = train(members, Layout(2, 2, 1, 1), [3])
    for index, each in enumerate(members):
        alone = train([each], ALONE, [3])
        assert_close(jax.tree.map(lambda x, i=index: x[i : i + 1], together), alone, 1e-3)
    agent = together.agent
    for leaf in (
        agent.learner.params.arrays[0],
        agent.replay["rows"][:, 0, :4],  # the first observation
        agent.replay["rows"][..., 8],  # the actions
    ):
        assert (leaf[0] != leaf[3]).any()


@pytest.mark.cpu
def test_the_number_of_devices_changes_no_bit():
    members = [member(seed) for seed in range(4)]
    first_two = jax.tree.map(lambda x: x[:2], train(members, Layout(2, 2, 1, 1), [20]))
    assert_same(first_two, train(members[:2], Layout(2, 1, 1, 1), [20]))


def test_other_numbers_and_lengths_need_no_new_trace_or_compilation():
    traces = []

    class Spy(Bandit):
        def step(self, *arguments):
            traces.append(self)
            return super().step(*arguments)

    jaxrl.train(Spy, Constant, total_steps=5000, progress=False)
    assert len(traces) == 1
    again = jaxrl.train(
        Spy, Constant(reward=2), total_steps=333, step_size=0.1, seed=9, progress=False
    )
    assert len(traces) == 1
    assert again.summary["compile_seconds"] < 0.05


def test_the_state_does_not_grow_with_the_run():
    short, long = (footprint.measure(member(total_steps=n).signature(), 4) for n in (100, 10**10))
    assert short.bytes == long.bytes


@pytest.mark.parametrize("iteration", [2**26 - 2, 2**27 - 2, 2**31 - 7])
def test_counts_beyond_32_bits(iteration):
    """At 32 steps an iteration these start just under 2³¹ and 2³² steps, and the last iteration."""
    config = configure("dqn", "cartpole", TINY | {"total_steps": 32 * (2**31 - 1)})
    timetable, each = Timetable(config.run, config.agent), member()
    program = program_for(each.signature(), ALONE, TINY["eval_episodes"])
    program.compile(["init", "learn"])
    placed = program.place([each.as_arrays()])
    chunk = Chunk(iteration, iteration + 5, timetable.stage(iteration).schedule, True)
    state, report = jax.device_get(program.advance(placed, program.init(placed), chunk))
    written = state.agent.replay["rows"][..., -2].reshape(10, 32).all(axis=1)
    assert set(np.flatnonzero(written)) == {i % 10 for i in range(iteration, iteration + 5)}
    rate = report.metric_sums["learning_rate"] / 5 / config.agent.learning_rate
    assert rate == pytest.approx(1 - iteration / 2**31, abs=1e-6)
    assert iteration < timetable.next_stop(iteration) <= timetable.end
    assert timetable.updates(iteration) == 2 * iteration


def test_periods_do_not_drift():
    config = configure("dqn", "cartpole", TINY | {"total_steps": 32_000, "log_every": 50})
    log = Timetable(config.run, config.agent).stage(0).log
    assert sum(map(log.due, range(1, 1001))) == 32_000 // 50


@pytest.mark.cpu
@pytest.mark.parametrize("members", [1, 3, 4, 5, 9, 1000])
def test_any_number_of_members_is_covered_with_little_waste(members):
    shape = layout.choose(members, footprint.measure(member().signature(), 4))
    waves = -(-members // shape.members)
    assert 0 <= waves * shape.members - members < waves * jax.device_count()
    assert shape.member_devices == min(4, -(-members // shape.width))


@pytest.mark.cpu
def test_short_memory_makes_waves_and_changes_no_result(monkeypatch):
    roomy = tiny(seeds=3)
    needs = footprint.measure(member().signature(), 4).bytes
    monkeypatch.setattr(devices, "free_memory", lambda: 1.5 * needs)
    tight = tiny(seeds=3)
    assert [wave.size for wave in tight.folder.progress()] == [1, 1, 1]
    assert_same([p.parameters for p in roomy.policies], [p.parameters for p in tight.policies])


@pytest.mark.cpu
def test_blocks_of_iterations_change_no_result(monkeypatch):
    each = member()

    def trained(block):
        monkeypatch.setattr("jaxrl.engine.program._block", lambda agent: block)
        compiled = Program(each.signature(), ALONE, 4)
        compiled.compile(["init", "learn"])
        placed = compiled.place([each.as_arrays()])
        state, _ = compiled.advance(placed, compiled.init(placed), Chunk(0, 3, 40, True))
        return jax.device_get(compiled.advance(placed, state, Chunk(3, 40, 40, False)))

    assert_same(trained(16), trained(1))


def test_a_deterministic_run_repeats():
    first, second = (tiny(deterministic_gpu=True).policy().parameters for _ in range(2))
    assert_same(first, second)
    assert devices.compiler_options(False, deterministic=True)["xla_gpu_deterministic_ops"]
