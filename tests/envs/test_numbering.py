import itertools
import json
from collections import OrderedDict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_envs
from jaxrl_envs import Box, ConformanceError, Dict, Discrete, MultiDiscrete, UsageError, numbering
from jaxrl_envs.conformance import check_shapes
from jaxrl_envs.spaces import space_from_json
from probes import Constant

KEY = jaxrl_envs.key(0)
SPACES = [
    Discrete(4, start=-2),
    MultiDiscrete([[3, 3], [1, 2]], start=[[0, -1], [7, 1]]),
    Box([-1, 5], [1, 6], dtype=int),
    Box(0, 1, (3,), bool),
    Box(2, 4, (), "uint8"),
]


@pytest.mark.parametrize("space", SPACES, ids=repr)
def test_values_are_numbered_in_the_order_of_a_product(space):
    ranges = (
        range(int(a), int(b) + 1) for a, b in zip(*map(np.ravel, space.bounds()), strict=True)
    )
    values = np.array([*itertools.product(*ranges)], space.dtype).reshape(-1, *space.shape)
    assert numbering.size(space) == len(values)
    found = jax.jit(lambda: numbering.value_of(space, jnp.arange(len(values))))()
    np.testing.assert_array_equal(found, values, strict=True)
    assert jax.jit(lambda: numbering.number_of(space, found))().tolist() == [*range(len(values))]


def test_a_dictionary_is_numbered_sampled_and_stored():
    space = Dict({"b": Dict(x=SPACES[0], y=SPACES[1]), "a/1": SPACES[3]})
    drawn, numbers = jax.jit(
        lambda: (drawn := space.sample(KEY, (20_000,)), numbering.number_of(space, drawn))
    )()
    assert np.unique(numbers).tolist() == [*range(4 * 18 * 8)]
    assert space.contains(drawn)
    assert not space.contains(drawn | {"a/1": drawn["a/1"][:, :2]})
    assert not space.contains({"b": drawn["b"]})
    assert space_from_json(json.loads(json.dumps(space.to_json()))) == space
    assert numbering.size(Box(0, 255, (84, 84), "uint8")) == numbering.size(Box(0, 1, ())) == np.inf


def test_one_hot_vectors_stand_side_by_side():
    vector = numbering.one_hot(SPACES[1], jnp.array([[2, -1], [7, 2]]))
    assert vector.tolist() == [0, 0, 1, 1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Discrete(0),
        lambda: Discrete(2.5),
        lambda: MultiDiscrete([3, 0]),
        lambda: MultiDiscrete([]),
        lambda: Dict({}),
        lambda: Dict({"a": 3}),
        lambda: Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))}),
    ],
)
def test_a_space_that_cannot_be_is_refused(make):
    with pytest.raises(UsageError):
        make()


class Seen(NamedTuple):
    where: jax.Array
    inner: dict


class Nested(Constant):
    @property
    def observation_space(self):
        return Dict(where=MultiDiscrete([9, 2]), inner=Dict(speed=Box(0, 9, (1,))))

    @property
    def action_space(self):
        return MultiDiscrete([2, 3], start=1)

    def observe(self, state):
        return Seen(jnp.stack([state, 1]), OrderedDict(speed=jnp.float32([state])))

    def legal_actions(self, state):
        return jnp.array([False, True]), jnp.array([True, False, True])


def test_named_tuples_and_masks_for_each_element_pass_the_check_and_reach_gymnasium():
    assert "random play" in jaxrl_envs.check(Nested)
    view = jaxrl_envs.to_gymnasium(Nested())
    view.reset(seed=0)
    seen, *_, info = view.step(np.array([2, 3]))
    assert view.observation_space.contains(seen)
    assert (seen["where"].tolist(), info["action_mask"].tolist()) == ([1, 1], [0, 0, 0, 1, 0, 1])


@pytest.mark.parametrize(
    ("method", "gives", "message"),
    [
        ("observe", {"where": np.int32([0, 0])}, r"gives \{where: int32\[2\]\}, but .* \{inner: "),
        ("legal_actions", np.ones(5, bool), r"a bool per discrete action, not bool\[5\]"),
        ("measures", {"return": 1.0}, "cannot be named return"),
        ("measures", {"path": np.zeros(2)}, "path must be a scalar"),
    ],
)
def test_a_fault_is_named(method, gives, message):
    faulty = type("Faulty", (Nested,), {method: lambda *_: gives, "__module__": __name__})
    with pytest.raises(ConformanceError, match=message):
        check_shapes(jaxrl_envs.make(faulty))


def test_a_mask_over_too_many_joint_actions_is_refused_before_it_is_made():
    class Crowd(Constant):
        @property
        def action_space(self):
            return MultiDiscrete([21] * 10)

        def legal_actions(self, state):
            return (jnp.ones(21, bool),) * 10

    with pytest.raises(ConformanceError, match="at most 65,536 joint actions"):
        jaxrl_envs.check(Crowd)
