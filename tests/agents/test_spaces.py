"""Dictionaries, joint actions, masks and measures, through every agent and all of a run."""

import json
import re
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxrl
import jaxrl_envs
from helpers import RAINBOW, assert_same
from jaxrl import UsageError
from jaxrl.agents.dqn import DQN
from jaxrl.agents.tabular import QLearning
from jaxrl.learning import exploration
from jaxrl.replay import Sample
from jaxrl_envs import Box, Dict, Discrete, MultiDiscrete, Step, Transition
from probes import Bandit, Constant

KEY = jaxrl_envs.key(0)


class Order(NamedTuple):
    shelf: jax.Array  # 0 or 1
    item: jax.Array  # 0, 1 or 2
    sold_out: jax.Array  # whether that very item is, so that the next one is the best


class Shop(Constant):
    """One step: fetch the item. Each part of the observation tells one thing that is needed."""

    @property
    def observation_space(self):
        note = Dict(item=Discrete(3, start=5), sold_out=Box(0, 1, (1,)))
        return Dict(camera=Box(0, 255, (4, 4, 1), "uint8"), note=note)

    @property
    def action_space(self):
        return MultiDiscrete([2, 3], start=[-1, 10])

    def reset(self, key):
        return Order(*jax.random.randint(key, (3,), 0, np.array([2, 3, 2])))

    def step(self, key, order, action):
        is_legal = self.legal_actions(order)[action[0] + 1, action[1] - 10]
        is_best = (action == self.best(order)).all()
        return Step(
            order, jnp.where(is_legal, is_best, 1000.0), True, score=is_best - 9.0 * ~is_legal
        )

    def best(self, order):
        return jnp.stack([order.shelf - 1, (order.item + order.sold_out) % 3 + 10])

    def observe(self, order):
        camera = jnp.zeros((4, 4, 1), jnp.uint8).at[3 * order.shelf].set(255)
        note = {"item": order.item + 5, "sold_out": jnp.float32([order.sold_out])}
        return {"camera": camera, "note": note}

    def legal_actions(self, order):
        return jnp.ones((2, 3), bool).at[order.shelf, order.item].set(order.sold_out == 0)

    def measures(self, order):
        return {"stocked": order.sold_out == 0, "$item$": order.item}

    def render(self, order):
        return np.full((8, 8, 3), 80 * int(order.item), np.uint8)


class CountedShop(Shop):
    """Its observations can be numbered, and its actions are a box of integers."""

    @property
    def observation_space(self):
        return Dict(where=MultiDiscrete([2, 3], start=[0, 5]), sold_out=Box(0, 1, (), bool))

    @property
    def action_space(self):
        return Box([-1, 10], [0, 12], dtype=int)

    def observe(self, order):
        return {"where": jnp.stack([order.shelf, order.item + 5]), "sold_out": order.sold_out > 0}


class SmoothShop(Shop):
    """Its actions are continuous, and count as the nearest whole ones."""

    @property
    def action_space(self):
        return Box([-1.4, 9.6], [0.4, 12.4])

    def step(self, key, order, action):
        miss = action - self.best(order)
        return Step(order, -(miss**2).sum(), True, score=(jnp.abs(miss) < 0.5).all())

    def legal_actions(self, order):
        return None


NETWORK = {"hidden": [32], "batch_size": 32, "updates": 4, "replay_capacity": 1024}
REPLAY = NETWORK | {"learning_rate": 0.02, "n_step": 1, "frame_stack": 2, "channel_axis": "last"}
ON_POLICY = {"hidden": [32], "learning_rate": 0.02, "minibatches": 1, "epochs": 2}
CASES = {
    "q_learning": (CountedShop, {}),
    "dqn": (Shop, REPLAY),
    "pqn": (Shop, ON_POLICY),
    "ppo": (Shop, ON_POLICY | {"shared_network": True, "entropy_weight": 0.05}),
    "ddpg": (SmoothShop, REPLAY),
    "sac": (SmoothShop, REPLAY),
    "alphazero": (Shop, NETWORK | {"learning_rate": 0.02, "simulations": 6, "eval_simulations": 0}),
}


def train(algorithm, out, **settings):
    env, own = CASES[algorithm]
    sizes = {"num_envs": 32, "rollout_steps": 1, "total_steps": 4800, "eval_episodes": 64}
    return jaxrl.train(algorithm, env, out=out, preset="none", seeds=2, **sizes | own | settings)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=() if name in ("dqn", "ppo") else pytest.mark.slow)
        for name in (*CASES, "rainbow")
    ],
)
def run(request, tmp_path_factory):
    algorithm, more = ("dqn", RAINBOW) if request.param == "rainbow" else (request.param, {})
    return train(algorithm, tmp_path_factory.mktemp(request.param), progress=False, **more)


def every_order(run):
    """What the agent sees of each, its mask as a flat array or None, and the best action."""
    env = run.population.base.env
    states = jax.jit(jax.vmap(env.reset))(jax.random.split(KEY, 60))
    order = states
    while not isinstance(order, Order):
        order = order.inner
    seen, legal = jax.device_get(jax.vmap(lambda s: (env.observe(s), env.legal_actions(s)))(states))
    return seen, legal, np.asarray(jax.vmap(env.unwrapped.best)(order))


def test_every_part_is_learned_from_and_no_illegal_action_is_taken(run):
    assert run.returns.tolist() == [1, 1]
    assert np.nanmin(run.metrics["train_return"]) >= 0  # exploration kept to the mask
    seen, legal, best = every_order(run)
    np.testing.assert_array_equal(np.round(run.policy(1).act(seen, legal)), best)


def test_measures_reach_the_summary_and_the_curve(run):
    last = run.metrics["env_steps"] == 4800
    members = json.loads((run.path / "summary.json").read_text())["members"]
    for name in ("stocked", "$item$"):
        assert [m["measures"][name] for m in members] == run.metrics[f"eval_{name}"][last].tolist()
    assert 0.3 < members[0]["measures"]["stocked"] < 0.7
    assert Image.open(run.path / "curve.png").height > 4 * 110


@pytest.mark.cpu
@pytest.mark.parametrize("format", ["stablehlo", pytest.param("onnx", marks=pytest.mark.extra)])
def test_an_export_takes_dictionaries_and_masks(run, format, tmp_path):
    seen, legal, _ = every_order(run)
    masks = [] if legal is None else [np.roll(legal, 7, axis=0)]  # so that the mask must be obeyed
    asked = run.config["algorithm"] == "alphazero"  # the others need theirs, and get it unasked
    file = jaxrl.export(run, tmp_path / "policy", format, legal=asked)
    if format == "onnx":
        import onnxruntime

        named = {
            "observations." + jax.tree_util.keystr(path, simple=True, separator="."): x
            for path, x in jax.tree.leaves_with_path(seen)
        }
        session = onnxruntime.InferenceSession(file)
        (actions,) = session.run(["actions"], named | dict(zip(["legal"], masks, strict=False)))
    else:
        actions = jax.export.deserialize(bytearray(file.read_bytes())).call(seen, *masks)
    np.testing.assert_allclose(actions, run.policy().act(seen, *masks), atol=1e-4)
    for mask in masks:
        assert mask.reshape(-1, 2, 3)[np.arange(60), actions[:, 0] + 1, actions[:, 1] - 10].all()


@pytest.mark.cpu
def test_a_stopped_run_resumes_exactly(run, tmp_path):
    def stop(row):
        if row["env_steps"] > 2400:
            raise KeyboardInterrupt

    more = {name: run.config[name] for name in RAINBOW if name in run.config}
    with pytest.raises(KeyboardInterrupt):
        train(
            run.config["algorithm"],
            tmp_path,
            callback=stop,
            checkpoint_every=960,
            progress=False,
            **more,
        )
    env = CASES[run.config["algorithm"]][0]
    resumed = jaxrl.resume(tmp_path, trust=[env], progress=False)
    assert_same([p.parameters for p in resumed.policies], [p.parameters for p in run.policies])
    assert resumed.summary["members"] == run.summary["members"]


def test_the_progress_line_and_the_report_show_measures(tmp_path, capsys):
    run = train("q_learning", tmp_path / "run")
    assert re.search(r"steps  return [\d.]+  stocked 0\.\d+  \$item\$ ", capsys.readouterr().err)
    page = jaxrl.report(run, out=tmp_path / "report.html").read_text()
    mean = np.mean([member["measures"]["stocked"] for member in run.summary["members"]])
    assert "<button>stocked</button>" in page
    assert f"<td>{mean:.5g}</td>" in page
    assert 'alt="$item$ against steps"' in page
    assert "data:image/gif" in page
    assert jaxrl.evaluate(run, baseline="random")["return_min"] == 0  # it keeps to the mask too


@pytest.mark.parametrize("double", [False, True])
def test_an_illegal_action_with_a_huge_value_changes_nothing(double):
    """Action 1 is never legal, and in the last state nothing is."""
    legal = jnp.array([[1, 0, 1], [1, 0, 0], [0, 0, 0]], bool)
    cells, actions, ones = jnp.arange(3), jnp.array([0, 2, 0]), jnp.ones(3)
    spaces = Discrete(3), Discrete(3)
    dqn = DQN(hidden=[], double=double).for_spaces(*spaces)
    table = QLearning().for_spaces(*spaces)
    network, clock = dqn.policy(dqn.init(KEY)), jaxrl.Clock(jnp.int32(0), jnp.float32(0))

    @jax.jit
    def outcomes(huge):
        values = jnp.array([[1.0, 0, 2], [3, 0, 4], [5, 0, 6]]).at[:, 1].set(huge)
        head = {"kernel_0": values.T, "bias_0": jnp.zeros(3)}
        policy = network._replace(params=network.params._replace(head=head))
        batch = Sample(cells, actions, ones, ones / 2, cells, next_legal=legal)
        steps = Transition(cells, actions, ones, cells, ones < 0, ones < 0, legal)
        return (
            dqn.targets(dqn.learner_of(policy.params), batch),
            dqn.act_among(policy, cells[:2], legal[:2]),
            table.update(values, steps, clock)[0][:, ::2],
            exploration.epsilon_greedy(KEY, jnp.tile(values[0], (4000, 1)), 0.5, legal[:1]),
        )

    targets, greedy, _, explored = plain = outcomes(-1.0)
    assert_same(outcomes(1e30), plain)
    assert (targets.tolist(), greedy.tolist()) == ([2, 2.5, 1], [2, 0])
    np.testing.assert_allclose(np.bincount(explored) / 4000, [0.25, 0, 0.75], atol=0.03)


def test_a_network_of_ones_own_gets_the_parts_by_name():
    class Reader(nn.Module):
        outputs: int

        @nn.compact
        def __call__(self, seen):
            assert seen["camera"].shape[1:] == (4, 4, 1)
            return nn.Dense(self.outputs)(seen["note"]["item"])

    job = jaxrl.build("dqn", Shop, network=Reader, replay_capacity=4096)
    state = jax.eval_shape(job.init, np.uint32(0))
    assert jax.eval_shape(job.policy, state).params.head["Dense_0"]["kernel"].shape == (3, 6)


def test_mistakes(run):
    seen, legal, _ = every_order(run)
    name, policy = next(iter(seen)), run.policy()
    with pytest.raises(UsageError, match=rf"must be a dictionary of \['{name}', .*, not a ndarray"):
        policy.act(seen[name], legal)
    with pytest.raises(UsageError, match=rf"Observations\.{name} must be of shape \[batch"):
        policy.act(seen | {name: seen[name][..., None]}, legal)
    with pytest.raises(UsageError, match=f"batches of one size: {{'{name}': 5, "):
        policy.act(seen | {name: seen[name][:5]}, legal)
    if run.config["algorithm"] in ("dqn", "q_learning"):
        with pytest.raises(UsageError, match="needs legal"):
            policy.act(seen)
        with pytest.raises(UsageError, match=r"legal must be of shape \[60, 6\]"):
            policy.act(seen, legal[:, :5])
        assert_same(policy.act(seen, legal.reshape(60, 2, 3)), policy.act(seen, legal))


class Warehouse(SmoothShop):
    @property
    def action_space(self):
        return MultiDiscrete([300, 300])


@pytest.mark.parametrize(
    ("algorithm", "env", "message"),
    [
        ("dqn", Warehouse, "more than the limit of 65,536"),
        ("ddpg", Warehouse, "needs continuous actions"),
        ("q_learning", Shop, "needs discrete observations"),
        (Bandit, CountedShop, "needs every action to be legal"),
    ],
)
def test_what_an_agent_cannot_learn_is_refused(algorithm, env, message):
    with pytest.raises(UsageError, match=message):
        jaxrl.build(algorithm, env)
