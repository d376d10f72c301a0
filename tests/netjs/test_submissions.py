import gzip
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl
from helpers import command
from jaxrl import UsageError
from jaxrl.netjs import driving, reading
from jaxrl.netjs.network import Network

ROOT = Path(__file__).parents[2]
NETWORKS = json.loads(
    gzip.decompress((ROOT / "tests/data/deeptraffic_transitions.json.gz").read_bytes())
)["networks"]
SMALL = {
    "total_steps": 640,
    "num_envs": 4,
    "batch_size": 8,
    "replay_capacity": 320,
    "hidden": [6, 7],
    "eval_episodes": 2,
    "env_params": {
        "cars": 3,
        "lanes_side": 1,
        "patches_ahead": 5,
        "patches_behind": 1,
        "frames": 90,
    },
    "progress": False,
}


def linear(inputs, biases=(0, 1, 0, 0, 0)):
    fc = {"layer_type": "fc", "filters": [{"w": [0] * inputs}] * 5, "biases": {"w": list(biases)}}
    return json.dumps(
        {"layers": [{"layer_type": "input", "out_sx": 1, "out_sy": 1, "out_depth": inputs}, fc]}
    )


SUBMISSION = f"""\
//<![CDATA[
// lanesSide = 9; it's "commented out", as is /* this
lanesSide = 1;
let patchesAhead = 5, note = "patchesAhead = 7; // no";
const patchesBehind = 1
/* otherAgents = 3;
   brain.value_net.fromJSON({{"layers": []}}); */
otherAgents = 25; // max of 10
function helper(n) {{ var lanesSide = n; lanesSide += 1;
    return /[}}"]/.test(n) ? 4 / 2 : lanesSide == 3; }}
var temporal_window = 1;
var opt = {{}};
opt.temporal_window = temporal_window;
opt.epsilon_test_time = 0.0;
brain = new deepqlearn.Brain(18, 5, opt);
learn = function (state, lastReward) {{
    brain.backward(lastReward);
    var action = brain.forward(state);
    draw_net();
    return action;
}}
//]]>
if (brain) {{
brain.value_net.fromJSON({linear(41)});
}}"""


def read(folder, text, **settings):
    (folder / "net.js").write_text(text, "utf-8-sig", newline="\r\n")
    return reading.read(folder / "net.js", settings, {})


def test_networks_and_their_histories_match_the_reference():
    for recorded in NETWORKS:
        network = Network.from_json(recorded["weights"], 5)
        history = np.zeros(network.inputs - len(recorded["steps"][0]["observation"]), np.float32)
        for step in recorded["steps"]:
            seen = np.float32(step["observation"])
            if step["input"] is not None:
                np.testing.assert_allclose(
                    given := driving.network_input(seen, history), step["input"], 1e-6
                )
                np.testing.assert_allclose(network(given), step["values"], atol=1e-5)
            history = driving.remember(history, seen, step["action"])


def test_a_submission_reads_as_people_write_them(tmp_path):
    (env, brain, _), is_plain = read(tmp_path, SUBMISSION)
    assert (env.view, env.cars, brain.values(), is_plain) == (
        (1, 5, 1),
        11,
        {"temporal_window": 1, "epsilon_test_time": 0},
        True,
    )
    bare = "<![CDATA[ lanesSide=0;patchesAhead=2;patchesBehind=0 ; "
    bare += f"brain.value_net.fromJSON( {linear(16)} ) ]]>"
    (env, brain, _), _ = read(tmp_path, bare)
    assert (env.cars, brain.temporal_window, brain.epsilon_test_time) == (1, 2, 0.01)
    for old, new in (
        ("draw_net();", "if (state[3] < 1) action = 3;"),
        ("forward(state)", "forward(f(state))"),
        ("return action", "return safe(action)"),
        ("draw_net();", "action %= 3;"),
    ):
        assert not read(tmp_path, SUBMISSION.replace(old, new))[1]


@pytest.mark.parametrize(
    "statement",
    [
        "lanesSide = 2 - 1;",
        "lanesSide = 1\n* 2;",
        "lanesSide = 0; lanesSide++;",
        "lanesSide = side;",
        "if (a) lanesSide = 1;",
        "window['lanesSide'] = side;",
        "if (a) { lanesSide = 1; }",
    ],
)
def test_a_setting_that_is_no_plain_number_is_named_and_can_be_given(tmp_path, statement):
    text = SUBMISSION.replace("lanesSide = 1;", statement)
    with pytest.raises(UsageError, match=r"line 3: lanesSide is not a plain number.*lanesSide=N"):
        read(tmp_path, text)
    assert read(tmp_path, text, lanesside=1)[0].env.lanes_side == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"fc"', '"conv"', "Layer 2 of the network is 'conv'"),
        ("temporal_window = 1", "temporal_window = 0", "takes 41 inputs, but .* make 18"),
        ("temporal_window = 1", "temporal_window = depth()", "temporal_window is not a plain"),
        ("opt.epsilon", "if (a)\nopt.epsilon", "epsilon_test_time is not a plain"),
        ("const patchesBehind = 1", "", "does not set patchesBehind"),
        ("lanesSide = 1;", "lanesSide = 1e9;", "less than or equal to 20"),
        ("fromJSON", "toJSON", "no trained network"),
        ("0, 1, 0, 0, 0]}}]});\n}", "0, 1", "cut short"),
        ("0, 1, 0, 0, 0]", "0, 1]", "2 numbers where 5 belong"),
        ("0, 1, 0, 0, 0]", "0, null, 0, 0, 0]", "not finite"),
        ("0, 1, 0, 0, 0]", "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_submission_is_refused_with_the_reason(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, SUBMISSION.replace(old, new))


@pytest.mark.slow
def test_a_learn_function_with_rules_of_its_own_has_no_score(tmp_path):
    (tmp_path / "net.js").write_text(SUBMISSION.replace("draw_net();", "action %= 3;"))
    with pytest.raises(UsageError, match="network_only=true"):
        jaxrl.evaluate(tmp_path / "net.js")
    assert jaxrl.evaluate(tmp_path / "net.js", network_only=True, episodes=1)["episodes"] == 1


@pytest.mark.parametrize("name", ["net.js.txt", "NET.JS", "net.txt", "net"])
def test_a_submission_is_known_under_any_name(tmp_path, name):
    (tmp_path / name).write_text(SUBMISSION.replace("lanesSide = 1;", "lanesSide = f();"))
    with pytest.raises(UsageError, match="lanesSide is not a plain number"):
        jaxrl.evaluate(tmp_path / name)
    (tmp_path / "notes.txt").write_text("Nothing to score.")
    with pytest.raises(UsageError, match="neither a run folder nor a DeepTraffic submission"):
        jaxrl.evaluate(tmp_path / "notes.txt")


@pytest.mark.slow
def test_eval_scores_a_file_with_a_window_as_the_original_does(tmp_path):
    """This network always speeds up, for which the original's median is 62.74 ± 0.28."""
    (tmp_path / "net.JS").write_text(SUBMISSION.replace("lanesSide = 1;", "lanesSide = one;"))
    scores = json.loads(
        command("eval", tmp_path / "net.JS", "lanesSide=1", "--json", XLA_FLAGS="").stdout
    )
    assert (scores["episodes"], scores["cars"]) == (500, 11)
    assert scores["median_mph"] == pytest.approx(62.74, abs=1.2)


@pytest.mark.slow
def test_an_export_computes_what_the_policy_does(tmp_path):
    run = jaxrl.train("dqn", "deeptraffic", **SMALL)
    file = jaxrl.export(run, tmp_path / "net.js", "netjs")
    (env, brain, network), is_plain = reading.read(file, {}, {})
    assert (env.view, env.cars, brain.epsilon_test_time, is_plain) == ((1, 5, 1), 3, 0, True)
    seen = jax.jit(jax.vmap(lambda key: env.observe(env.reset(key))))(
        jax.random.split(jax.random.key(0), 50)
    )
    np.testing.assert_allclose(
        network(seen), run.policy().action_values(seen), rtol=2e-3, atol=2e-3
    )
    assert re.findall(r'"num_neurons": (\d+)', file.read_text()) == ["36", "6", "7", "5"]

    config = run.path / "config.toml"
    config.write_text(
        config.read_text().replace("observation_clip = 0.0", "observation_clip = 5.0")
    )
    with pytest.raises(UsageError, match="observation_clip=0"):
        jaxrl.export(run.path, file, "netjs")
    with pytest.raises(UsageError, match="atoms=0"):
        jaxrl.export(jaxrl.train("dqn", "deeptraffic", atoms=3, **SMALL), file, "netjs")
