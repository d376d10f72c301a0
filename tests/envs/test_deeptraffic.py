"""The recordings in tests/data are of MIT's own simulator."""

import functools
import gzip
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxrl
import jaxrl_envs
from jaxrl_envs import Batch, UsageError
from jaxrl_envs.deeptraffic import DeepTraffic, placement, policies
from jaxrl_envs.deeptraffic import road as rules
from jaxrl_envs.deeptraffic.road import CARS, Draws, Road
from jaxrl_envs.deeptraffic.view import View

RECORDED = json.loads(
    gzip.decompress(
        (Path(__file__).parents[1] / "data/deeptraffic_transitions.json.gz").read_bytes()
    )
)
KEY = jaxrl_envs.key(0)
MODULUS = 2**31 - 1
POWERS = np.array([pow(16807, n, MODULUS) for n in range(81)])


def stacked(states, real):
    """Recorded states as one road, with the batch last."""

    def column(name, dtype=real):
        return np.array([state[name] for state in states], dtype).T

    speed_sum = column("speed_sum") * (np.arange(CARS) == 0)[:, None]
    arrays = {name: column(name) for name in ("x", "y", "throttle", "gain", "scroll")}
    return Road(
        **arrays,
        lane=column("lane", np.int32),
        frame=column("frame", np.int32),
        painted=0 * speed_sum,
        speed_sum=speed_sum,
        total=0 * arrays["scroll"],
    )


def assert_roads_match(ours, states, tolerance):
    theirs = stacked(states, np.float64)
    for name in ("x", "y", "lane", "throttle", "gain", "scroll", "frame"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), 0, tolerance, err_msg=name
        )
    np.testing.assert_allclose(ours.speed_sum[0], theirs.speed_sum[0], 0, tolerance)


def finish_frame(road, action, decides, cars):
    acted = jaxrl_envs.wrappers.select(decides, rules.act(road, action, cars), road)
    return rules.end_frame(acted, cars)


def in_groups(entries, key):
    return [
        (value, [e for e in entries if key(e) == value]) for value in sorted(set(map(key, entries)))
    ]


@jax.jit(static_argnums=4)
def one_frame(road, draws, action, decides, cars):
    paused = rules.begin_frame(road, draws, cars)
    return paused, finish_frame(paused, action, decides, cars)


@pytest.mark.cpu
@pytest.mark.parametrize(("real", "tolerance"), [(np.float64, 1e-9), (np.float32, 3e-4)])
@pytest.mark.slow
def test_frames_match_the_reference(real, tolerance):
    cases = [
        case for case in RECORDED["cases"] if real is np.float64 or not case["rounding_sensitive"]
    ]
    assert cases
    with jax.enable_x64(real is np.float64):
        for cars, group in in_groups(cases, lambda case: case["controlled"]):
            draws = Draws(
                *(
                    np.nan_to_num(np.array([c["draws"][n] for c in group], real)).T
                    for n in Draws._fields
                )
            )
            decides = np.array([case["decider"] is not None for case in group])
            action = np.int32([case["action"] or 0 for case in group])
            before = stacked([case["before"] for case in group], real)
            paused, after = jax.device_get(one_frame(before, draws, action, decides, cars))
            assert_roads_match(after, [case["after"] for case in group], tolerance)
            for index, case in enumerate(group):
                road, car = jax.tree.map(lambda x, i=index: x[..., i], paused), case["decider"]
                if case["observation"] is not None:
                    assert rules.decider(road.frame) == car
                    view = View(*case["view"])
                    rows, lanes = np.resize(
                        np.indices(view.shape, np.int32).reshape(2, -1).T,
                        (1024 * -(-view.size // 1024), 2),
                    ).T
                    seen = jax.jit(rules.look)(road, car, lanes - view[0], rows - view[1])
                    np.testing.assert_allclose(
                        np.array(seen)[: view.size], case["observation"], 0, tolerance / 100
                    )
                if case["reward"] is not None:
                    assert (road.speed_sum[0] - 60) / 20 == pytest.approx(
                        case["reward"], abs=tolerance
                    )


def drawn(rng, places):
    """The original generator's draws at these places in its stream, counted from 1."""
    return (rng * jnp.asarray(POWERS)[places] % MODULUS - 1) / (MODULUS - 1)


def official_start(previous_rng, seed, cars):
    return placement.start(
        drawn(previous_rng, 2 * np.arange(CARS) + 2), drawn(seed, np.arange(1, CARS)), cars
    )


def official_draws(road, rng, cars):
    """Where a draw lies in the stream depends on who respawns and wanders, so it tries first."""
    zeros, is_traffic = Draws(*jnp.zeros((4, *road.x.shape))), np.arange(CARS)[:, None] >= cars
    respawns = abs(rules.begin_frame(road, zeros, cars).y - road.y) > 400
    used = respawns * (1 + is_traffic)
    first = jnp.cumsum(used, axis=0) - used + 1
    draws = zeros._replace(respawn_lane=drawn(rng, first), respawn_speed=drawn(rng, first + 1))

    def wander(place, car):
        chance = drawn(rng, place + 1)
        return place + car[1] * (1 + (chance > 0.99 + 0.004 * car[0])), (
            chance,
            drawn(rng, place + 2),
        )

    gain = rules.begin_frame(road, draws, cars).gain
    place, (chance, side) = jax.lax.scan(wander, used.sum(axis=0), (gain, is_traffic))
    return draws._replace(wander=chance, wander_side=side), rng * jnp.asarray(POWERS)[
        place
    ] % MODULUS


@jax.jit(static_argnums=3)
def official_runs(previous_rng, seeds, actions, cars):
    """`actions` is [decisions, runs], and −1 stands for the rule policy's."""

    def frame(carry, _):
        road, rng, decisions = carry
        draws, rng = official_draws(road, rng, cars)
        road, car = rules.begin_frame(road, draws, cars), rules.decider(road.frame[0])
        decides = (road.frame[0] % 3 == 0) & (car < cars)
        by_rule = jax.vmap(lambda one: policies.rule(policies.RULE_VIEW.of(one, car)), -1)(road)
        action = jnp.where(actions[decisions] < 0, by_rule, actions[decisions])
        return (finish_frame(road, action, decides, cars), rng, decisions + decides), None

    road = jax.vmap(functools.partial(official_start, cars=cars), out_axes=-1)(previous_rng, seeds)
    return jax.lax.scan(frame, (road, seeds, 0), length=2000)[0][0]


@pytest.mark.cpu
def test_resets_match_the_reference():
    assert RECORDED["resets"]
    start = jax.jit(lambda *x: official_start(*x, 11))
    with jax.enable_x64():
        for reset in RECORDED["resets"]:
            road = jax.device_get(start(reset["previous_rng"], reset["seed"]))
            same = np.r_[: reset["controlled"], 11:CARS]
            np.testing.assert_allclose(
                road.throttle[same], np.array(reset["state"]["throttle"])[same], 1e-12
            )
            for name in ("x", "y", "lane", "gain", "scroll"):
                np.testing.assert_array_equal(getattr(road, name), reset["state"][name])


@pytest.mark.cpu
@pytest.mark.slow
@pytest.mark.parametrize("cars", [1, 11])
def test_whole_runs_match_the_reference(cars):
    """The recorded episodes, and the first of the official runs under two policies."""
    episodes = [each for each in RECORDED["episodes"] if each["controlled"] == cars]
    decisions = DeepTraffic(cars=cars).decisions
    runs = [
        (e["previous_rng"], e["seed"], list(map(int, e["actions"])), e["score"]) for e in episodes
    ]
    for protocol in (each for each in RECORDED["protocol"] if each["controlled"] == cars):
        actions = [-1 if protocol["policy"] == "rule" else 0] * decisions
        pairs = list(zip(protocol["previous_rng"], protocol["scores"], strict=True))[:30]
        runs += [(rng, seed, actions, score) for seed, (rng, score) in enumerate(pairs, 1)]
    if not runs:
        pytest.skip("none is recorded")
    previous, seeds, actions, scores = map(np.array, zip(*runs, strict=True))
    with jax.enable_x64():
        road = jax.device_get(official_runs(previous, seeds, actions.T, cars))
    np.testing.assert_allclose(road.total / 100 - 0.005, scores, 0, 0.00501)
    if episodes:
        first = jax.tree.map(lambda x: x[..., : len(episodes)], road)
        assert_roads_match(first, [each["final"] for each in episodes], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "cars", "mean", "spread"),
    [
        ("random", 1, 60.16, 5.56),
        ("rule", 1, 67.45, 7.02),
        ("rule", 11, 76.23, 1.60),
    ],
)
def test_the_environment_scores_as_the_original_does(baseline, cars, mean, spread):
    scores = jaxrl.evaluate("deeptraffic", baseline=baseline, env_params={"cars": cars})
    assert (scores["episodes"], scores["length_mean"]) == (500, 67 if cars == 1 else 667)
    assert scores["mean_mph"] == pytest.approx(mean, abs=3 * spread * (2 / 500) ** 0.5)
    assert scores["return_std"] == pytest.approx(spread, rel=0.2)
    assert scores["return_mean"] == pytest.approx(scores["mean_mph"] + 0.005, abs=0.002)
    low, high = scores["median_mph_interval"]
    assert low < scores["median_mph"] < high


@pytest.mark.slow
def test_cars_take_turns_and_each_is_paid_for_its_own_round():
    env = jaxrl_envs.make("deeptraffic", cars=3, frames=64, action_cost=0.25)

    def step(envs, action):
        player = jax.vmap(env.player)(envs.state.env_state)
        after, seen = envs.step(KEY, jnp.full(64, action))
        return after, (player, envs.state.env_state.inner.road.frame, seen.reward, seen.truncated)

    actions = jnp.array([1, 0, 1, 1, 1, 1, 1, 1, 1])
    envs, (player, frame, reward, truncated) = jax.jit(
        lambda: jax.lax.scan(step, Batch.reset(env, KEY, 64), actions)
    )()
    assert player[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 0]
    assert frame[:, 0].tolist() == [0, 3, 6, 30, 33, 36, 60, 63, 0]
    assert truncated[:, 0].tolist() == [False] * 7 + [True, False]
    assert env.unwrapped.decisions == 8
    start = envs.state.env_state.inner.road
    assert (start.y[:, 1] < 10).all()
    assert set(np.array(start.lane[:, 1])) == {0, 1}  # as with the official seeds
    assert len(set(envs.state.finished_score.tolist())) > 10
    # On a free road: the ego at full throttle, car 1 at 1.7 less its cost, and car 2 sped up once.
    np.testing.assert_allclose(reward[2:5].max(axis=1), [3, 2.1 - 0.25, 2.16], atol=0.01)


def test_the_controlled_cars_take_a_colour_or_a_picture(tmp_path):
    state = jax.device_get(jax.jit(DeepTraffic().reset)(KEY))
    Image.new("RGB", (8, 8), (1, 200, 3)).save(tmp_path / "car.png")
    for look in ({"colour": "rgb(1,200,3)"}, {"picture": str(tmp_path / "car.png")}):
        assert DeepTraffic(**look).render(state)[545, 70].tolist() == [1, 200, 3]
    with pytest.raises(UsageError, match="cannot be read as an image"):
        DeepTraffic(picture=__file__).render(state)
    with pytest.raises(UsageError, match="colour = 'reddish'"):
        DeepTraffic(colour="reddish")
