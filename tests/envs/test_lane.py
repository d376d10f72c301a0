"""The recordings in tests/data are of gym-duckietown."""

import gzip
import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import jaxrl
import jaxrl_envs
from jaxrl_envs import Batch, UsageError
from jaxrl_envs.lane import Lane, maps, robot, tracks
from jaxrl_envs.lane.robot import Motors, Pose, Robot
from jaxrl_envs.lane.track import LOOK_AHEAD, Track

RECORDED = json.loads(
    gzip.decompress((Path(__file__).parents[1] / "data/lane_reference.json.gz").read_bytes())
)
KEY = jaxrl_envs.key(0)
RING = """\
tiles:
- [curve_left/W, straight/W, curve_left/N]
- [straight/S, asphalt, straight/N]
- [curve_left/S, straight, curve_left/E]
tile_size: 0.585
"""


def recorded_maps(folder):
    """Those without junctions, each read from a file."""
    for each in RECORDED["maps"]:
        if not any("way" in tile for row in each["tiles"] for tile in row):
            file = folder / f"{each['name']}.yaml"
            file.write_text(yaml.safe_dump({key: each[key] for key in ("tiles", "tile_size")}))
            yield each, Lane(map=file, randomise_dynamics=0)


def track_of(lane, number=0):
    return Track(maps.bank_of(lane.maps), number)


def at(lane, x, y, heading):
    state = jax.jit(lane.reset)(KEY)
    return state._replace(robot=state.robot._replace(pose=Pose(*jnp.float32([x, y, heading]))))


def assert_poses_match(ours, theirs, tolerance):
    errors = np.transpose(ours) - theirs
    errors[:, 2] = robot.wrapped(errors[:, 2])
    assert np.abs(errors).max() < tolerance


@jax.jit
def replay(start, duties, trim, seconds):
    def step(before, duty):
        after = robot.drive(before, duty, Motors(1, trim, 0), seconds)
        return after, after

    return jax.lax.scan(step, Robot(Pose(*start), *jnp.zeros(2)), duties)[1]


def test_dynamics_match_the_reference():
    assert RECORDED["dynamics"]
    for run in RECORDED["dynamics"]:
        applied = np.array(run["applied_index"])
        duties = np.array(run["commands"])[applied] * (applied >= 0)[:, None]
        ours = replay(
            np.array(run["start_pose"], float), duties, run["trim"], 1 / run["frame_rate"]
        )
        assert_poses_match(ours.pose, run["poses"], 1e-4)
        np.testing.assert_allclose(np.transpose(ours[1:]), run["velocities"], atol=1e-4)
        # At 30 Hz the original's rounding sometimes takes a step off its lag.
        lags, lag = (
            (np.arange(len(applied)) - applied)[applied >= 0],
            robot.lag_of(run["delay"], run["frame_rate"]),
        )
        assert lags.max() == lag == (applied < 0).sum()
        assert lags.min() >= lag - 1


def test_delayed_steps_match_the_reference():
    """Under a steady command, the original's uneven lag makes no difference."""
    lane = Lane(map="small_loop", randomise_dynamics=0)
    steady = [
        r
        for r in RECORDED["dynamics"]
        if r["frame_rate"] == 30 and not r["trim"] and not np.ptp(r["commands"], axis=0).any()
    ]
    play = jax.jit(
        lambda lane, state, commands: jax.lax.scan(
            lambda s, a: (s := lane.step(KEY, s, a).state, s.robot.pose), state, commands
        )[1]
    )
    for run in steady:
        state = at(lane, *run["start_pose"])
        state = state._replace(motors=state.motors._replace(lag=robot.lag_of(run["delay"])))
        assert_poses_match(play(lane, state, np.float32(run["commands"])), run["poses"], 1e-4)
    assert jax.jit(lane.reset)(KEY).motors == (1, 0, 4)


def test_lane_poses_match_the_reference(tmp_path):
    supported = list(recorded_maps(tmp_path))
    assert supported
    on_curves = []
    for recorded, lane in supported:
        track, samples = track_of(lane), recorded["samples"]
        poses = Pose(*np.float32([sample["pose"] for sample in samples]).T)
        ours, valid = jax.jit(
            jax.vmap(lambda p, t=track: (t.lane_pose(p), t.is_road(robot.outline(p)).all()))
        )(poses)
        assert valid.tolist() == [sample["valid"] for sample in samples]
        for sample, *mine in zip(samples, *np.array(ours[:2]), strict=True):
            if sample["dist"] is not None:
                errors = np.abs(np.subtract(mine, (sample["dist"], sample["angle_rad"])))
                if sample["kind"] == "straight":
                    assert errors.max() < 1e-4
                elif sample["group"] == "near_lane" and abs(sample["angle_rad"]) < 0.75:
                    on_curves.append(errors)
    assert (np.mean(on_curves, axis=0) < (0.016, 0.15)).all()
    assert (np.max(on_curves, axis=0) < (0.036, 0.46)).all()


def test_episodes_end_where_the_reference_does(tmp_path):
    for recorded, lane in recorded_maps(tmp_path):
        track = track_of(lane)
        is_road = jax.jit(lambda pose, t=track: t.is_road(robot.outline(pose)).all())
        for episode in recorded["episodes"]:
            valid = np.array([is_road(Pose(*pose)) for pose in np.float32(episode["poses"])])
            assert valid[:-1].all()
            assert valid[-1] != episode["terminated"]


def test_the_curvature_ahead_is_the_lanes_turn_over_its_length():
    lane = Lane(map=["random", "loops"])

    def follow(key):
        track = track_of(lane, jax.random.randint(key, (), 0, len(lane.maps)))
        start = track.pose_at(jax.random.uniform(jax.random.fold_in(key, 1), (3,)), 0, 0)

        def creep(_, pose):
            pose = pose.shifted(LOOK_AHEAD * 0.585 / 200, 0)
            return pose._replace(heading=pose.heading + track.lane_pose(pose).angle)

        turn = robot.wrapped(jax.lax.fori_loop(0, 200, creep, start).heading - start.heading)
        return track.lane_pose(start), turn / (LOOK_AHEAD * 0.585)

    found, curvature = jax.jit(jax.vmap(follow))(jax.random.split(KEY, 500))
    np.testing.assert_allclose(found.curvature, curvature, atol=0.05)
    np.testing.assert_allclose(found[:2], 0, atol=1e-4)
    assert (curvature.min(), curvature.max()) == pytest.approx((-1 / 0.1755, 1 / 0.4095), rel=0.02)


def test_only_progress_along_the_right_lane_pays():
    lane = Lane(map="small_loop", randomise_dynamics=0, delay=0)

    def reward(y, heading, speed):
        state = at(lane, 0.8, y, heading)
        state = state._replace(robot=state.robot._replace(speed=jnp.float32(speed)))
        return jax.jit(lane.step)(KEY, state, jnp.full(2, speed / 0.6))[1:3]

    right, left = 0.3 * 0.585, 0.7 * 0.585
    assert reward(right, 0, 0.6) == (pytest.approx(1, abs=1e-4), False)
    assert reward(right, 0, 0)[0] == pytest.approx(0, abs=1e-4)
    assert reward(right, 0, -0.3)[0] == pytest.approx(-0.5, abs=1e-4)
    assert reward(left, 0, 0.6)[0] < 0
    assert reward(0.05, 0, 0.6)[1]


@pytest.mark.slow
def test_the_pd_controller_drives_as_in_the_original():
    parameters = {"randomise_dynamics": 0, "start_angle": 0.07}
    scores = jaxrl.evaluate("lane", baseline="pd", env_params=parameters, episodes=64)
    assert 0.41 < scores["progress_mps"] < 0.45
    assert 0.012 < scores["mean_abs_offset"] < 0.03
    assert (scores["survival_rate"], scores["survival_time"], scores["in-drivable-lane"]) == (
        1,
        30,
        0,
    )
    assert scores["driven_lanedir_consec"] == pytest.approx(30 * scores["progress_mps"], rel=0.03)
    assert scores["deviation-center-line"] == pytest.approx(30 * scores["mean_abs_offset"], rel=0.2)


def test_the_camera_is_the_originals_pinhole():
    lane = Lane(map="r-------7/L-------J", image_height=240)
    image = np.array(
        jax.jit(lambda s: lane.photograph(s, plain=True))(at(lane, 0.7, 0.3 * 0.585, 0)), int
    )

    def pixel(ahead, right):
        pitch, focal = math.radians(19.15), 120 / math.tan(math.radians(75 / 2))
        depth = (ahead - 0.066) * math.cos(pitch) + 0.108 * math.sin(pitch)
        down = 0.108 * math.cos(pitch) - (ahead - 0.066) * math.sin(pitch)
        return image[int(120 + focal * down / depth), int(160 + focal * right / depth)].tolist()

    assert (image[:, 0, 2] == 255).sum() == int(0.274 * 240)
    for ahead in (0.25, 0.4):
        assert pixel(ahead, 0.1755 - 0.024) == [204] * 3
        assert pixel(ahead, 0.1755 - 0.06) == pixel(ahead, 0) == [56, 55, 52]
    centre_line = np.array([pixel(ahead, -0.117) for ahead in np.linspace(0.2, 0.33, 60)])
    is_yellow = centre_line[:, 0] - centre_line[:, 2] > 60
    assert 0.55 < is_yellow.mean() < 0.8
    assert np.abs(np.diff(is_yellow)).sum() == 4


def test_each_episode_draws_its_own_map_look_and_motors():
    lane = Lane(observation="camera", image_height=12)

    @jax.jit
    def start(lane):
        envs = Batch.reset(lane, KEY, 200)
        return (
            envs.state.env_state,
            envs.observation,
            jax.vmap(lambda s: lane.photograph(s, True))(envs.state.env_state),
        )

    state, seen, plain = start(lane)
    assert len(set(state.map.tolist())) > 100
    assert set(state.motors.lag.tolist()) == {3, 4, 5}
    assert all(np.ptp(x, axis=0).min() > 0 for x in jax.tree.leaves((state.look, state.motors)))
    assert np.abs(state.lane_poses[:, -1, :2]).max(axis=0) == pytest.approx([0.05, 0.3], rel=0.05)
    assert (seen != plain).mean() > 0.9
    assert np.abs(np.int32(start(lane.replace(randomise_appearance=0.0))[1]) - plain).mean() < 0.01


def test_random_tracks_are_closed_distinct_and_never_the_scored_loops():
    drawn = tracks.random_tracks(0)
    shapes = {tracks._shape(track.checked()) for track in drawn}
    assert len(shapes) == len(drawn)
    scored = jaxrl_envs.make("lane").for_evaluation().unwrapped.maps
    assert len(scored) == len(maps.LOOPS)
    assert not shapes & set(map(tracks._shape, scored))
    assert drawn != tracks.random_tracks(1)
    assert Lane(map="random:1").for_evaluation().map == "random:1"


def test_a_map_file_reads_however_it_was_saved_and_is_kept_in_the_settings(tmp_path, caplog):
    messy = RING.upper().replace("/", " / ").replace("\n", "\n\n") + "objects:\n- {kind: duckie}\n"
    (tmp_path / "map.yaml").write_text(messy, "utf-8-sig", newline="\r\n")
    lane = Lane(map=tmp_path / "map.yaml")
    assert Lane(map=[tmp_path / "map.yaml", "Small_Loop"]).maps == lane.maps * 2
    assert caplog.text.count("objects in") == 1
    (tmp_path / "map.yaml").write_text(RING.replace("tile_size: 0.585", ""))
    assert Lane(map=tmp_path / "map.yaml").maps[0].tile_size == 0.61
    assert Lane(**lane.values()).maps == lane.maps


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("straight/S", "3way_left/S", "row 2, column 1: '3way_left/S' is a junction"),
        ("asphalt", "4way", "row 2, column 2: .* junction"),
        ("straight/N", "grass", "row 1, column 3: the road leads nowhere to the south"),
        ("curve_left/W", "straight", "row 1, column 1: the road leads nowhere to the west"),
        (", straight/N", "", "row 2, column 3: the row has 2 tiles"),
        ("asphalt", "lava", "row 2, column 2: 'lava' is not one of"),
        ("straight/S", "straight/Q", "row 2, column 1"),
        ("asphalt", "[a]", "a tile must be text"),
        ("0.585", "585", "not from 0.3 to 3"),
        ("0.585", "wide", "must be a number"),
        ("tiles", "tyles", "needs tiles"),
        ("]", "", "line"),
        (RING, "[" * 5000, "nested too deeply"),
        (RING, "#" * 2**20, "larger than the limit"),
        (RING, "tiles: [[grass]]", "no road"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_map_is_refused_with_its_place(tmp_path, old, new, message):
    (tmp_path / "map.yaml").write_text(RING.replace(old, new))
    with pytest.raises(UsageError, match=message):
        Lane(map=tmp_path / "map.yaml")


@pytest.mark.parametrize(
    ("name", "message"), [("smal_loop", "Did you mean"), ("no.yaml", "Cannot read")]
)
def test_an_unknown_map_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        Lane(map=name)
