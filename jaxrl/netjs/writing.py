"""A DQN policy as a submission for MIT's DeepTraffic."""

import json
from typing import Any

import numpy as np

from jaxrl.agents.dqn import DQN
from jaxrl.storage import Policy
from jaxrl_envs import Env, TimeLimit, UsageError, Wrapper
from jaxrl_envs.deeptraffic import DeepTraffic
from jaxrl_envs.wrappers import ClipRewards

Layer = tuple[np.ndarray, np.ndarray]  # a kernel of [outputs, inputs], and a bias

_PROGRAM = """\
// A DeepTraffic submission, trained with jaxrl.
lanesSide = {env.lanes_side};
patchesAhead = {env.patches_ahead};
patchesBehind = {env.patches_behind};
otherAgents = {others};
trainIterations = 0;

var temporal_window = 0;
var layer_defs = [
  {definitions}
];
brain = new deepqlearn.Brain({env.view.size}, 5, {{
  temporal_window: temporal_window,
  layer_defs: layer_defs,
  epsilon_test_time: 0
}});

learn = function (state, lastReward) {{
  brain.backward(lastReward);
  return brain.forward(state);
}};

/*###########*/
brain.value_net.fromJSON({weights});
"""


def serialise(policy: Policy, env: Env) -> bytes:
    while isinstance(env, Wrapper) and type(env) in (TimeLimit, ClipRewards):
        env = env.env
    if not isinstance(env, DeepTraffic) or type(policy.agent) is not DQN:
        raise UsageError("netjs is for dqn on deeptraffic, without frame_stack or action_repeat.")
    layers = _dense_layers(policy.agent, policy.parameters)
    definitions = [
        {"type": "input", "out_sx": 1, "out_sy": 1, "out_depth": env.view.size},
        *({"type": "fc", "num_neurons": len(b), "activation": "relu"} for _, b in layers[:-1]),
        {"type": "regression", "num_neurons": 5},
    ]
    return _PROGRAM.format(
        env=env,
        others=env.cars - 1,
        definitions=",\n  ".join(map(json.dumps, definitions)),
        weights=json.dumps({"layers": _as_json(layers)}, separators=(",", ":")),
    ).encode()


def _dense_layers(agent: DQN, policy: Any) -> list[Layer]:
    """With the normaliser folded into the first, and a dueling head into the last."""
    shape = agent.architecture
    needs = {
        "network=mlp": shape.network == "mlp",
        "atoms=0": not agent.distribution.atoms,
        "layer_norm=false": not shape.layer_norm,
        "observation_clip=0": policy.normaliser is None or shape.observation_clip == 0,
    }
    if missing := [setting for setting, holds in needs.items() if not holds]:
        raise UsageError(
            f"netjs can express only a policy that was trained with {' and '.join(missing)}, as "
            "the presets for deeptraffic are."
        )
    head = {name: np.asarray(array, np.float64) for name, array in policy.params.head.items()}
    layers = [(head[f"kernel_{i}"], head[f"bias_{i}"]) for i in range(len(shape.hidden) + 1)]
    if policy.normaliser is not None:
        kernel = layers[0][0] * np.asarray(policy.normaliser.scale)
        layers[0] = kernel, layers[0][1] - kernel @ policy.normaliser.mean
    if agent.dueling:
        kernel, bias = (x[:1] + x[1:] - x[1:].mean(axis=0) for x in layers[-1])
        layers[-1] = kernel, bias
    if knots := shape.observation_knots:  # no cell is negative, so a ReLU passes them unchanged
        same = np.eye(layers[0][0].shape[1] // (1 + len(knots)))
        layers.insert(
            0, (np.vstack([same, *[-same] * len(knots)]), np.repeat([0, *knots], len(same)))
        )
    return layers


def _as_json(layers: list[Layer]) -> list[dict[str, Any]]:
    def layer(kind: str, width: int, **fields: Any) -> dict[str, Any]:
        return {"out_depth": width, "out_sx": 1, "out_sy": 1, "layer_type": kind, **fields}

    def volume(values: np.ndarray) -> dict[str, Any]:
        numbers = {str(index): float(f"{value:.9g}") or 0 for index, value in enumerate(values)}
        return {"sx": 1, "sy": 1, "depth": len(values), "w": numbers}

    written = [layer("input", layers[0][0].shape[1])]
    for kernel, bias in layers:
        width, inputs = kernel.shape
        weights = {"filters": [volume(row) for row in kernel], "biases": volume(bias)}
        written += [
            layer("fc", width, num_inputs=inputs, l1_decay_mul=0, l2_decay_mul=1, **weights),
            layer("relu", width),
        ]
    return [*written[:-1], layer("regression", 5, num_inputs=5)]
