"""From a net.js file to its settings and network."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl import files
from jaxrl.netjs.network import Network
from jaxrl.netjs.script import Script, Unknown
from jaxrl_envs import UsageError, count, number
from jaxrl_envs.deeptraffic.env import MAX_CARS, DeepTraffic
from jaxrl_envs.errors import unknown
from jaxrl_envs.settings import Settings

MAX_BYTES = 2**27
ACTIONS = 5
_TELLING_BYTES = 2**20

# The original's names for the environment's parameters.
VIEW = {
    "lanesSide": "lanes_side",
    "patchesAhead": "patches_ahead",
    "patchesBehind": "patches_behind",
}
_VARIABLES = (*VIEW, "otherAgents", "temporal_window")
_OPTIONS = ("temporal_window", "epsilon_test_time")  # of the Brain; they override a variable
SETTINGS = {*_VARIABLES, *_OPTIONS}


class Brain(Settings):
    temporal_window: int = count(0, "Earlier decisions that the network sees.", ge=0, le=1000)
    epsilon_test_time: float = number(0.01, "The chance of a random action.", ge=0, le=1)


class Submission(NamedTuple):
    env: DeepTraffic
    brain: Brain
    network: Network


def is_submission(path: Path) -> bool:
    """Browsers and editors save net.js under other names, so its content decides."""
    if (is_named_so := ".js" in map(str.lower, path.suffixes)) or not path.is_file():
        return is_named_so
    with files.reading(path), path.open("rb") as file:
        start = file.read(_TELLING_BYTES).replace(b"\0", b"")  # so that UTF-16 gets its own message
    if not any(word in start for word in (b"deepqlearn", b"fromJSON", b"lanesSide")):
        raise UsageError(f"{path} is neither a run folder nor a DeepTraffic submission.")
    return True


def read(
    path: Path, settings: Mapping[str, Any], env_params: Mapping[str, Any]
) -> tuple[Submission, bool]:
    """It also tells whether `learn` does no more than ask the network.

    `settings`, under the file's names in any case, and `env_params` replace what the file says.
    """
    with files.reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB.")
        # Only a comment or a string could hold more than ASCII, and neither matters.
        try:
            script = Script(path.read_text("utf-8-sig", errors="replace"))
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{path}, line {error.lineno}: the weights are cut short, or are not strict JSON "
                f"with quoted keys ({error.msg})."
            ) from None
        if script.weights is None:
            raise UsageError(
                f"{path} has no trained network: it must be UTF-8 text with the weights written, "
                "as JSON, inside brain.value_net.fromJSON(…)."
            )
        network = Network.from_json(script.weights, ACTIONS)

    found = {name: script.variable(name) for name in _VARIABLES}
    found |= {name: v for name in _OPTIONS if (v := script.option(name)) is not None}
    spelling = {name.lower(): name for name in SETTINGS}
    for name, value in settings.items():
        if name.lower() not in spelling:
            raise unknown("setting", name, (*SETTINGS, "episodes", "seed", "network_only"))
        found[spelling[name.lower()]] = value

    def setting(name: str, otherwise: float | None = None) -> Any:
        value = otherwise if found.get(name) is None else found[name]
        if value is None or isinstance(value, Unknown):
            fault = (
                f"{path} does not set {name}"
                if value is None
                else f"{path}, line {value.line}: {name} is not a plain number"
            )
            raise UsageError(f"{fault}, and the file is never run. Give it as {name}=N.")
        return value

    parameters = {ours: setting(name) for name, ours in VIEW.items() if ours not in env_params}
    if "cars" not in env_params:
        others = setting("otherAgents", 0)
        if not isinstance(others, int | float) or others < 0 or others % 1:
            raise UsageError(f"otherAgents = {others!r}: it must be a whole number from 0.")
        parameters["cars"] = min(others + 1, MAX_CARS)
    env = DeepTraffic(**parameters | dict(env_params)).for_evaluation()
    seen = env.view.size
    brain = Brain(
        temporal_window=setting(
            "temporal_window", max(network.inputs - seen, 0) // (seen + ACTIONS)
        ),
        epsilon_test_time=setting("epsilon_test_time", Brain().epsilon_test_time),
    )
    if (inputs := seen + brain.temporal_window * (seen + ACTIONS)) != network.inputs:
        view = ", ".join(f"{name} = {getattr(env, ours)}" for name, ours in VIEW.items())
        raise UsageError(
            f"The network in {path} takes {network.inputs:,} inputs, but {view} and "
            f"temporal_window = {brain.temporal_window} make {inputs:,}."
        )
    return Submission(env, brain, network), script.only_asks_the_network()
