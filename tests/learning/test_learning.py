"""The functions that agents are written in, on cases worked by hand or beside Optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl_envs
from helpers import assert_close, assert_same
from jaxrl.learning import exploration, loops, losses, optimizer, returns, schedules, tiles
from jaxrl.learning.optimizer import OptimizerSettings

KEY = jaxrl_envs.key(0)
VALUES = jnp.array([[1.0, 5, 2], [7, 7, 0]])


def test_returns():
    assert returns.of_actions(VALUES, jnp.array([2, 0])).tolist() == [2, 7]
    assert returns.next_value(VALUES).tolist() == [5, 7]
    assert returns.next_value(VALUES, chooser=-VALUES).tolist() == [1, 0]
    reward, discount, value = jnp.array([[1.0, 2], [0.5, 0], [10, 10]])
    assert returns.td_target(reward, discount, value).tolist() == [6, 2]
    actions, noise = jnp.array([[0.0, 0.75, 0], [2, 0.4, -0.25]])
    assert returns.smoothed(actions, noise, 0.5).tolist() == [0.5, 1, -0.25]


@pytest.mark.parametrize("actions", [1, 2, 8, 9, 30])
def test_choosing_among_few_actions_or_many_equals_numpy(actions):
    values = np.random.default_rng(0).integers(3, size=(50, actions)).astype(np.float32)
    best = exploration.greedy(jnp.asarray(values))
    assert_same(np.asarray(best), values.argmax(axis=1))
    assert_same(returns.of_actions(values, best), values.max(axis=1))
    assert_same(returns.next_value(jnp.asarray(values)), values.max(axis=1))


def test_losses():
    values, targets = jnp.array([[0.0, 4], [1, 1]])
    assert losses.td_loss(values, targets).tolist() == [0.5, 4.5]
    assert losses.td_loss(values, targets, huber_delta=2.0).tolist() == [0.5, 4]
    assert losses.critics_loss(jnp.stack([values, targets + 2]), targets).tolist() == [5, 13]
    assert losses.actor_loss(values, jnp.array([[1.0, 3], [0, 2]]), 0.5).tolist() == [2.5, -3]
    assert losses.batch_mean(values, jnp.array([True, False])) == 0
    logits, weights = jnp.log(jnp.array([[1.0, 3], [1, 1]])), jnp.array([[0.0, 1], [0.5, 0.5]])
    found = losses.search_losses(logits, weights, values, targets, 2.0)
    assert_close(found, (np.log([4 / 3, 2]), np.array([0.25, 2.25])))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda row: losses.td_loss(row[:, None], row),
        lambda row: losses.critics_loss(row, row),
        lambda row: losses.actor_loss(row, row, 0.1),
        lambda row: returns.td_target(row, row, row[:, None]),
        lambda row: returns.of_actions(VALUES, row),
    ],
)
def test_shapes_that_would_broadcast_are_refused(mistake):
    with pytest.raises(AssertionError, match="Chex"):
        mistake(jnp.zeros(3))


def test_schedules():
    def at(progress, fraction=0.5, **settings):
        rate = schedules.ScheduleSettings(learning_rate=1, lr_end_fraction=0.2, **settings)
        chance = exploration.EpsilonSettings(epsilon_end=0.2, epsilon_fraction=fraction)
        now = jnp.float32(progress)
        return float(schedules.learning_rate(rate, now)), float(exploration.epsilon(chance, now))

    assert at(0) == (1, 1)
    assert at(0.25) == pytest.approx((0.8, 0.6))
    assert at(1) == pytest.approx((0.2, 0.2))
    assert at(0, fraction=0, lr_schedule="constant") == pytest.approx((1, 0.2))
    cosine = optax.cosine_decay_schedule(1, 100, alpha=0.2)
    assert at(0.3, lr_schedule="cosine")[0] == pytest.approx(cosine(30))


def test_epsilon_greedy_spreads_its_chance_over_all_actions():
    actions = exploration.epsilon_greedy(KEY, jnp.tile(VALUES[:1], (60_000, 1)), 0.3)
    np.testing.assert_allclose(np.bincount(actions) / 60_000, [0.1, 0.8, 0.1], atol=0.006)


@jax.jit(static_argnames="steps")
def descended(settings, params, steps=4):
    params = optimizer.pack(settings, params)
    state = optimizer.init(settings, params)
    for _ in range(steps):
        gradient = params.like(jax.tree.map(jnp.sin, params.unpack()))
        params, state, _ = optimizer.step(settings, 0.1, params, state, gradient)
    return params.unpack()


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"weight_decay": 0.2}, optax.adamw(0.1, weight_decay=0.2)),
        ({"optimizer": "rmsprop"}, optax.rmsprop(0.1, decay=0.999)),
        ({"optimizer": "sgd"}, optax.sgd(0.1, momentum=0.9)),
        (
            {"optimizer": "sgd", "max_grad_norm": 2},
            optax.chain(optax.clip_by_global_norm(2), optax.sgd(0.1, momentum=0.9)),
        ),
    ],
)
def test_optimisers_equal_optaxs(settings, reference):
    start = x = {"small": jnp.array([1.0, -2.0]), "large": jnp.linspace(1, 2, 5000).reshape(50, -1)}
    state = reference.init(x)
    for _ in range(4):
        change, state = reference.update(jax.tree.map(jnp.sin, x), state, x)
        x = optax.apply_updates(x, change)
    assert_close(descended(OptimizerSettings(**{"max_grad_norm": 0} | settings), start), x, 1e-4)


@pytest.mark.parametrize(
    ("shapes", "least", "orthogonalised"),
    [
        ([(32, 4), (32, 32), (32,)], 0, [False, True, False]),
        ([(32, 4), (2, 32), (32,)], 0, [True, True, False]),
        ([(32, 32), (64, 64), (16, 4, 4, 3)], 4096, [False, True, False]),
    ],
)
def test_muon_orthogonalises_matrices_however_small_the_network(shapes, least, orthogonalised):
    params = [np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32) for shape in shapes]
    muon = descended(OptimizerSettings(optimizer="muon", muon_min_size=least), params, 1)
    adam = descended(OptimizerSettings(), params, 1)
    assert [
        not np.allclose(a, b, atol=1e-5) for a, b in zip(muon, adam, strict=True)
    ] == orthogonalised
    step = (params[1] - muon[1]) / (0.1 * 0.2 * max(shapes[1]) ** 0.5)
    assert 0.6 < np.median(np.linalg.svd(step, compute_uv=False)) < 1.3


@pytest.mark.parametrize("name", ["adam", "rmsprop", "sgd"])
def test_a_step_has_a_derivative_where_the_gradient_is_zero(name):
    def end(start):
        params = {"vector": jnp.full(3, start), "matrix": jnp.full((2, 2), start)}
        return optax.tree.sum(descended(OptimizerSettings(optimizer=name), params, 1))

    assert np.isfinite(jax.jit(jax.grad(end))(0.0))


def test_packing_gives_back_every_shape_and_type():
    tree = {
        "a": jnp.ones((2, 3), jnp.bfloat16),
        "b": (jnp.zeros((70, 70)), jnp.float32(4)),
        "c": {},
    }
    packed = optimizer.pack(OptimizerSettings(), tree)
    assert [x.shape for x in packed.arrays] == [(7,), (70, 70)]
    assert_same(packed.unpack(), tree)
    assert packed.unpack()["a"].dtype == jnp.bfloat16


@pytest.mark.parametrize("times", [1, 4])
def test_repeat_gives_the_means_of_the_metrics(times):
    total, means = loops.repeat(
        lambda t, x: (t + x, {"x": x, "t": t}), 10.0, jnp.arange(times * 1.0)
    )
    assert (total, means) == {1: (10, {"x": 0, "t": 10}), 4: (16, {"x": 1.5, "t": 11})}[times]


@pytest.mark.parametrize("times", [1, 4])
def test_repeat_keeps_a_metric_of_each_sample_whole(times):
    batches = jnp.arange(3.0 * times).reshape(times, 3)
    _, metrics = loops.repeat(lambda t, x: (t, {"each": x, "first": x[0]}), 0.0, batches)
    assert metrics["each"].tolist() == list(range(3 * times))


@pytest.mark.parametrize("size", [3, 4096, 5000, 5003])
def test_tiles_change_no_result(size):
    batch = {"x": jnp.linspace(0, 1, 2 * size).reshape(size, 2), "y": jnp.arange(size)}
    for over, function in (
        (tiles.each, lambda b: (b["x"].sum(axis=1), b["y"] + 1)),
        (tiles.mean, lambda b: (b["x"].mean(axis=0), jnp.sqrt(b["y"]).mean())),
        (tiles.mean_and_each, lambda b: (b["x"].mean(axis=0), b["y"] + 1)),
    ):
        assert_close(jax.jit(over, static_argnums=(0, 2))(function, batch, 64), function(batch))
