import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxrl_envs
from jaxrl import UsageError, search
from jaxrl.learning.episodes import random_openings
from jaxrl.search.rules import halving_schedule
from jaxrl_envs.gridworld import GridWorld
from probes import Nim
from solved import marks, minimax, tic_tac_toe_positions

KEY = jaxrl_envs.key(0)
RULES = {"puct": search.PUCT(), "gumbel": search.Gumbel(), "uct": search.UCT()}
every_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


def linear(env, sharpness):
    """A fixed random function of the observation, in place of a network."""
    size, actions = np.prod(env.observation_space.shape), env.action_space.n
    weights = np.random.default_rng(0).normal(size=(size, actions + 1)).astype(np.float32)

    def evaluate(key, states):
        outputs = jnp.sin(jax.vmap(env.observe)(states).reshape(-1, size) @ (3 * weights))
        return sharpness * outputs[:, :-1], outputs[:, -1]

    return evaluate


def ignorant(env):
    def evaluate(key, states):
        size = len(jax.tree.leaves(states)[0])
        return jnp.zeros((size, env.action_space.n)), jnp.zeros(size)

    return evaluate


def planned(env, states, evaluate, rule, simulations, **options):
    @jax.jit
    def plan(key, states):
        return search.plan(key, env, states, evaluate, rule, simulations, **options)

    return jax.device_get(plan(KEY, states))


def as_on_an_accelerator(*arguments, **options):
    """`search.plan`, with the trees that a GPU would get."""
    choose = jax.lax.platform_dependent

    def for_a_gpu(*given, **forms):
        return forms["tpu"](*given) if "tpu" in forms else choose(*given, **forms)

    with mock.patch.object(jax.lax, "platform_dependent", for_a_gpu):
        return search.plan(*arguments, **options)


def by_mctx(env, states, evaluate, name, simulations, gamma, root_noise):
    import mctx

    def legal_in(states):
        legal = jax.vmap(env.legal_actions)(states)
        return jnp.ones(root_noise.shape, bool) if legal is None else legal

    def expand(_, key, action, before):
        step = jax.vmap(lambda *x: env.step(KEY, *x).completed())(before, action)
        logits, value = evaluate(key, step.state)
        discount = jnp.where(step.terminated, 0, -gamma if env.competitive else gamma)
        logits = jnp.where(legal_in(step.state), logits, -1e9)
        return mctx.RecurrentFnOutput(
            reward=step.reward, discount=discount, prior_logits=logits, value=value
        ), step.state

    logits, value = evaluate(KEY, states)
    policy = mctx.gumbel_muzero_policy
    if name == "unscaled":
        unscaled = functools.partial(mctx.qtransform_completed_by_mix_value, rescale_values=False)
        policy = functools.partial(policy, qtransform=unscaled)
    if name == "puct":
        logits = jnp.log(0.75 * jax.nn.softmax(logits, where=legal_in(states)) + 0.25 * root_noise)
        policy = functools.partial(mctx.muzero_policy, dirichlet_fraction=0.0)
    root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=states)
    return policy((), jax.random.key(0), root, expand, simulations, ~legal_in(states))


@pytest.mark.extra
@pytest.mark.parametrize(
    ("game", "gamma", "name"),
    [
        ("connect_four", 1.0, "puct"),
        ("connect_four", 1.0, "gumbel"),
        ("cartpole", 0.9, "puct"),
        pytest.param("connect_four", 1.0, "unscaled", marks=pytest.mark.slow),
    ],
)
def test_visit_counts_are_those_of_mctx(game, gamma, name):
    env, size, simulations = jaxrl_envs.make(game), 160, 50
    rule = search.Gumbel(rescale_values=False) if name == "unscaled" else RULES[name]
    env = env.unwrapped  # mctx would search on beyond a time limit

    @jax.jit
    def both(states, sharpness):
        evaluate = linear(env, sharpness)
        legal = search.planning.legal_each(env, states)
        noise = rule.draw_noise(KEY, legal.T).T
        theirs = by_mctx(env, states, evaluate, name, simulations, gamma, noise)
        if name != "puct":
            noise = theirs.search_tree.extra_data.root_gumbel
        ours = [
            plan(KEY, env, states, evaluate, rule, simulations, gamma=gamma, noise=noise)
            for plan in (search.plan, as_on_an_accelerator)
        ]
        return ours, theirs.action, theirs.action_weights, theirs.search_tree.summary()

    openings = jax.jit(lambda: [random_openings(KEY, env, size, n) for n in (3, 30)])()
    for states, sharpness in zip(openings, (5.0, 0.5), strict=True):
        forms, action, weights, theirs = jax.device_get(both(states, sharpness))
        for ours in forms:
            same = (ours.visits == theirs.visit_counts).all(axis=1)
            assert same.mean() > 0.97  # the others met a tie, which rounding settles
            tried = same[:, None] & (ours.visits > 0)
            np.testing.assert_allclose(ours.action_values[tried], theirs.qvalues[tried], atol=1e-4)
            assert (abs(ours.weights - weights)[same].max(axis=1) < 1e-3).mean() > 0.97
            assert name == "puct" or (ours.action == action)[same].mean() > 0.99


@pytest.mark.slow
def test_an_accelerators_trees_agree_with_many_actions_and_a_time_limit():
    env, rule = jaxrl_envs.make("tic_tac_toe", max_steps=5), search.UCT()
    arguments = KEY, env, random_openings(KEY, env, 64, 3), linear(env, 1.0), rule, 60
    linked, flat = jax.jit(lambda: (search.plan(*arguments), as_on_an_accelerator(*arguments)))()
    np.testing.assert_array_equal(linked.visits, flat.visits)
    np.testing.assert_allclose(linked.action_values, flat.action_values, atol=1e-5)


@pytest.mark.slow
def test_blocks_of_a_large_batch_find_what_the_whole_does(monkeypatch):
    monkeypatch.setattr(search.planning, "_BLOCK", 8)
    env, sizes = jaxrl_envs.make("connect_four"), set()
    states = random_openings(KEY, env, 29, 4)

    def evaluate(key, states):
        sizes.add(len(states.steps))
        return linear(env, 1.0)(key, states)

    whole, parts = (
        planned(env, states, evaluate, search.Gumbel(), 12, divisible=x) for x in (False, True)
    )
    assert sizes == {29, 10}
    np.testing.assert_array_equal(whole.visits, parts.visits)
    np.testing.assert_allclose(whole.action_values, parts.action_values, atol=1e-4)


@pytest.mark.extra
def test_the_halving_schedule_is_that_of_mctx():
    from mctx._src.seq_halving import get_table_of_considered_visits

    for simulations in (1, 5, 32, 99, 800):
        assert (
            halving_schedule(19, simulations) == get_table_of_considered_visits(19, simulations)
        ).all()


@every_rule
def test_both_colours_agree_with_minimax(rule):
    """It covers every win in one, forced block and fork from the fourth move on."""
    env = jaxrl_envs.make("tic_tac_toe").unwrapped
    positions = [p for p in tic_tac_toe_positions() if (p[0] | p[1]).bit_count() >= 4][::19]
    found = planned(env, marks(positions), ignorant(env), rule.greedy(), 2000)
    exact = np.array([minimax(*position) for position in positions])
    best, legal = np.nanmax(exact, axis=1), ~np.isnan(exact)
    assert (exact[np.arange(len(exact)), found.action] == best).all()
    chosen_values = np.take_along_axis(
        np.array(found.action_values), np.array(found.action)[:, None], 1
    )
    assert (np.round(chosen_values[:, 0]) == best).mean() > 0.98
    assert not np.array(found.visits)[~legal].any()
    assert not np.array(found.weights)[~legal].any()
    np.testing.assert_allclose(found.weights.sum(axis=1), 1, atol=1e-5)


def test_the_sign_follows_from_who_moves_next():
    """Whoever takes two stones moves again, so from four the winning move is to take two."""

    @functools.cache
    def value(stones, taken):
        left = stones - taken
        later = left and max(value(left, n) for n in range(1, min(left, 3) + 1))
        return 1 if not left else later if taken == 2 else -later

    env, stones = Nim(), np.arange(3, 8, dtype=np.int32).repeat(2)
    states = stones, np.arange(10, dtype=np.int32) % 2
    found = planned(env, states, ignorant(env), search.PUCT().greedy(), 400)
    assert [value(int(n), int(a) + 1) for n, a in zip(stones, found.action, strict=True)] == [
        1
    ] * 10
    assert (found.action[stones == 4] == 1).all()
    assert (found.value > 0.7).all()


@every_rule
def test_no_illegal_move_is_tried_at_any_depth(rule):
    class Booby(Nim):
        def legal_actions(self, state):
            return jnp.arange(3) == state[0] % 3

        def step(self, key, state, action):
            return jaxrl_envs.Step(
                (state[0] + 1, state[1]), 100.0 * (action != state[0] % 3), False
            )

    def tempting(key, states):
        return -200 * jax.nn.one_hot(states[0] % 3, 3), jnp.zeros(6)

    states = jnp.arange(6), jnp.zeros(6, jnp.int32)
    found = planned(Booby(), states, tempting, rule, 20)
    np.testing.assert_array_equal(found.weights, jax.nn.one_hot(states[0] % 3, 3))
    assert not found.value.any()


def test_it_plans_alone_with_rewards_and_a_discount():
    env = GridWorld(slip=0.0, map="S..+")
    found = planned(env, jnp.arange(3), ignorant(env), search.PUCT().greedy(), 500, gamma=0.5)
    assert (found.action == 1).all()
    np.testing.assert_allclose(found.action_values[:, 1], [0.18, 0.44, 0.96], atol=0.03)


def test_a_time_limit_keeps_the_value_beyond_it():
    env = jaxrl_envs.make("probes:Constant", max_steps=1)
    states = jax.vmap(env.reset)(KEY[None])

    def evaluate(key, states):
        return jnp.zeros((1, env.action_space.n)), jnp.full(1, 10.0)

    found = search.plan(KEY, env, states, evaluate, search.Gumbel(), 8, gamma=0.5)
    np.testing.assert_allclose(found.action_values, 1 + 0.5 * 10)


@pytest.mark.parametrize("alpha", [0.03, 0.3, 2.0])
def test_the_noise_is_dirichlet_over_legal_actions(alpha):
    legal = np.tile(np.array([1, 0, 1, 1], bool)[:, None], 20_000)
    noise = np.array(jax.jit(search.PUCT(dirichlet_alpha=alpha).draw_noise)(KEY, legal), float)
    assert not noise[1].any()
    points = np.array([1e-6, 0.01, 0.1, 0.3, 0.6, 0.9, 0.99])
    below = (noise[0][:, None] < points).mean(axis=0)
    np.testing.assert_allclose(below, scipy.stats.beta(alpha, 2 * alpha).cdf(points), atol=0.012)


@pytest.mark.parametrize("temperature", [0.0, 0.5, 1.0])
def test_moves_are_drawn_by_tempered_visits(temperature):
    visits = np.tile(np.float32([[1], [0], [3], [4]]), 20_000)
    roots = search.tree.Nodes(*[None] * 6, np.ones_like(visits), 0 * visits, visits)
    action, _ = search.PUCT(temperature=temperature).conclude(KEY, roots, None)
    wanted = visits[:, 0] ** (1 / temperature) if temperature else np.array([0, 0, 0, 1])
    shares = np.bincount(np.int32(action), minlength=4) / 20_000
    np.testing.assert_allclose(shares, wanted / wanted.sum(), atol=0.012)


def test_random_rollouts_give_the_known_odds():
    """Under random play the first player wins 737 of 1,260 games and loses 363."""
    env = jaxrl_envs.make("tic_tac_toe")
    states = jax.vmap(env.reset)(jax.random.split(KEY, 40_000))
    _, values = jax.jit(search.random_rollouts(env))(KEY, states)
    assert values.mean() == pytest.approx((737 - 363) / 1260, abs=0.015)


def test_limits_are_refused_while_tracing():
    env = jaxrl_envs.make("connect_four")
    states = jax.eval_shape(jax.vmap(env.reset), jax.random.split(KEY, 4096))
    for simulations, message in ((10**6, "from 0 to 100,000"), (50_000, "Lower simulations")):
        with pytest.raises(UsageError, match=message):
            jax.eval_shape(
                lambda s, n=simulations: search.plan(KEY, env, s, ignorant(env), search.PUCT(), n),
                states,
            )
