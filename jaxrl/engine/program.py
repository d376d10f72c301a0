"""A member's functions, mapped over a population and a mesh, and compiled."""

import functools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxrl.agents.agent import Agent, Clock
from jaxrl.engine import devices, hosts
from jaxrl.engine import member as one
from jaxrl.engine.allocator import giving_memory_back
from jaxrl.engine.footprint import measure
from jaxrl.engine.layout import CPU_CACHE_BYTES, Layout
from jaxrl.engine.member import Chunk, Member, Report, Signature, State, Stream
from jaxrl.learning.episodes import Episodes

_EACH = PartitionSpec(("members", "shards"))


class Program:
    """Trains waves of like members. Every array here has a leading axis of members × shards.

    `signature` is that of one shard of a member.
    """

    def __init__(
        self, signature: Signature, layout: Layout, eval_episodes: int, deterministic: bool = False
    ) -> None:
        self.layout, self._deterministic = layout, deterministic
        self._mesh = layout.mesh()
        self._sharding: jax.sharding.Sharding = NamedSharding(self._mesh, _EACH)
        if layout.devices == 1:  # a mesh would change the types, and so repeat the sizing's trace
            self._sharding = jax.sharding.make_single_device_sharding(self._mesh.devices.item())
        self._eval_episodes = eval_episodes
        self._compiled: dict[str, Any] = {}
        self._compile_seconds = 0.0
        agent = signature.abstract().agent
        self.block, self._num_envs = _block(agent), agent.num_envs
        named = {
            "local_shards": layout.shards // layout.shard_devices,
            "shards": layout.shard_devices,
        }
        self._shard_axes = tuple(name for name, size in named.items() if size > 1)

        self._footprint = footprint = measure(signature, eval_episodes)
        self.state_shapes: State = self._shapes(footprint.state)
        self._member_shapes = self._shapes(signature.abstract())
        self._policy_shapes = self._shapes(footprint.policy)

    def function(self, part: str) -> tuple[Any, tuple[Any, ...]]:
        """A part, jitted, and the shapes of its arguments."""
        members, policies = self._member_shapes, self._policy_shapes
        advancing = (members, self.state_shapes, _packed(Chunk(0, 0, 1, True)))
        parts: dict[str, tuple[Callable[..., Any], tuple[Any, ...]]] = {
            "init": (self._init, (members, None)),
            "init_from": (self._init, (members, policies)),
            "warm_up": (functools.partial(self._advance, True), advancing),
            "learn": (functools.partial(self._advance, False), advancing),
            "evaluate": (self._evaluate, (members, policies, np.int32(0))),
            "new_episodes": (self._new_episodes, (members, self.state_shapes, np.int32(0))),
        }
        function, arguments = parts[part]
        mapped = self._map(function, common=len(arguments) - 2)
        donated = (1,) if arguments[1] is self.state_shapes else ()
        return jax.jit(mapped, donate_argnums=donated, out_shardings=self._sharding), arguments

    def compile(self, parts: Sequence[str]) -> None:
        """Compile the parts not yet compiled, each while the next is being traced."""
        # Splitting an operation over threads only pays when it is large and cores are idle.
        small = self._footprint.working_bytes * self.layout.width <= CPU_CACHE_BYTES
        one_core_each = small or self.layout.devices >= devices.cores()
        options = devices.compiler_options(one_core_each, self._deterministic, self._num_envs)
        missing, pending = [part for part in parts if part not in self._compiled], {}
        if not missing:
            return
        began = time.perf_counter()
        with giving_memory_back(), ThreadPoolExecutor() as pool:
            for part in missing:
                function, arguments = self.function(part)
                pending[part] = pool.submit(function.lower(*arguments).compile, options)
        self._compiled |= {part: future.result() for part, future in pending.items()}
        self._compile_seconds += time.perf_counter() - began

    def claim_compile_seconds(self) -> float:
        """Those that no wave has been charged with yet, the planner's included."""
        seconds, self._compile_seconds = self._compile_seconds, 0.0
        return seconds

    def peak_bytes(self) -> int:
        """What learning holds, over all devices."""
        return devices.planned_bytes(self.executable("learn")) * self.layout.devices

    def needed_bytes(self) -> int:
        """The most that a device holds at any time, by the compiler's own plans."""
        self.compile(["init", "learn", "evaluate"])
        planned = {part: devices.planned_bytes(each) for part, each in self._compiled.items()}
        state = self._compiled["init"].memory_analysis().output_size_in_bytes
        return max(*planned.values(), state + planned["evaluate"])

    def executable(self, part: str) -> Any:
        self.compile([part])
        return self._compiled[part]

    def place(self, each_member: Sequence[Any]) -> Any:
        """Stack a pytree of each member onto the mesh. Copies of the last fill any spare places."""
        padded = [*each_member, *[each_member[-1]] * (self.layout.members - len(each_member))]

        def stack(*leaves: np.ndarray) -> jax.Array:
            return self.put(np.repeat(np.stack(leaves), self.layout.shards, axis=0))

        return jax.tree.map(stack, *padded)

    def put(self, array: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(array.shape, self._sharding, array.__getitem__)

    def rows(self, places: Iterable[int]) -> list[int]:
        """Where the shards of the members in these places lie along the leading axis."""
        shards = self.layout.shards
        return [place * shards + shard for place in places for shard in range(shards)]

    def copy(self, tree: Any, sources: Mapping[int, int]) -> Any:
        """Overwrite each place with its source's part, on the devices and in place."""
        rows = (np.array(self.rows(side), np.int32) for side in (sources, sources.values()))
        return jax.jit(_copy_rows, donate_argnums=0, out_shardings=self._sharding)(tree, *rows)

    def init(self, members: Member, policies: Any = None) -> State:
        return self._compiled["init" if policies is None else "init_from"](members, policies)

    def with_new_episodes(self, members: Member, state: State, iteration: int) -> State:
        """In place: `state` must not be used again."""
        return self.executable("new_episodes")(members, state, np.int32(iteration))

    def advance(
        self, members: Member, state: State, chunk: Chunk, warming_up: bool = False
    ) -> tuple[State, Report]:
        """Run a chunk in place: `state` must not be used again."""
        part = self._compiled["warm_up" if warming_up else "learn"]
        return part(members, state, _packed(chunk))

    def evaluate(self, members: Member, policies: Any, iteration: int) -> Episodes:
        """Start greedy play, on episodes that only this iteration uses."""
        return self._compiled["evaluate"](members, policies, np.int32(iteration))

    def fetch_episodes(self, played: Episodes) -> Episodes:
        """What `evaluate` gave, as NumPy arrays of [members, episodes]."""
        return jax.tree.map(
            lambda x: x.reshape(self.layout.members, -1)[:, : self._eval_episodes],
            hosts.to_host(played),
        )

    def fetch(self, tree: Any) -> Any:
        """What all shards agree on, as NumPy arrays of [members, ...]."""
        return jax.tree.map(lambda array: array[:: self.layout.shards], hosts.to_host(tree))

    def _init(self, member: Member, policy: Any) -> State:
        state: State = one.init(member, self._shard(), policy)
        sums = dict.fromkeys(self._footprint.state.metric_sums, jnp.float32(0))
        return state._replace(metric_sums=sums)

    def _new_episodes(self, member: Member, state: State, iteration: jax.Array) -> State:
        return one.with_new_episodes(member, state, iteration, self._shard())

    def _advance(
        self, warming_up: bool, member: Member, state: State, packed: jax.Array
    ) -> tuple[State, Report]:
        schedule = jax.lax.bitcast_convert_type(packed[2], jnp.float32)
        chunk = Chunk(packed[0], packed[1], schedule, packed[3] > 0)
        clock = Clock(chunk.start, jnp.float32(0), warming_up, self._shard_axes)
        return one.advance(member, state, chunk, clock, self._shard(), self.block)

    def _evaluate(self, member: Member, policy: Any, iteration: jax.Array) -> Any:
        key = member.key(Stream.MONITORING, self._shard(), iteration)
        episodes = -(-self._eval_episodes // self.layout.shards)
        return member.agent.play_episodes(key, policy, member.env.for_evaluation(), episodes)

    def _shard(self) -> jax.Array:
        index = jnp.int32(0)
        for axis in reversed(self._shard_axes):
            index = index * jax.lax.axis_size(axis) + jax.lax.axis_index(axis)
        return index

    def _map(self, function: Callable[..., Any], common: int) -> Callable[..., Any]:
        """Map `function` over its first two arguments; `common` more are the same for all."""
        layout = self.layout
        in_axes = (0, 0, *[None] * common)
        if layout.width > 1 and self._footprint.loops_on_data:
            function = functools.partial(_in_turn, function)
        elif layout.width > 1:
            function = jax.vmap(function, in_axes)
        elif layout.shards > layout.shard_devices:
            function = jax.vmap(function, in_axes, axis_name="local_shards")
        else:
            function = functools.partial(_alone, function)
        if layout.devices == 1:
            return function
        in_specs = (_EACH, _EACH, *[PartitionSpec()] * common)
        return jax.shard_map(
            function, mesh=self._mesh, in_specs=in_specs, out_specs=_EACH, check_vma=False
        )

    def _shapes(self, tree: Any) -> Any:
        leading = (self.layout.members * self.layout.shards,)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(leading + x.shape, x.dtype, sharding=self._sharding),
            tree,
        )


# The same program for the same shapes, so that a process compiles each once. The benchmark keeps
# coming back to about fifty.
program_for = functools.lru_cache(maxsize=64)(Program)


def _block(agent: Agent) -> int:
    """Iterations between an accelerator's waits for the host, which ends a loop of unknown length.

    A block doubles the program, so only short iterations get one.
    """
    is_short = agent.rollout_steps + agent.updates_per_iteration <= 8 and not agent.loops_on_data
    return 16 if is_short and not devices.on_cpu() else 1


def _copy_rows(tree: Any, targets: jax.Array, sources: jax.Array) -> Any:
    return jax.tree.map(lambda x: x.at[targets].set(x[sources], unique_indices=True), tree)


def _alone(function: Callable[..., Any], first: Any, second: Any, *rest: Any) -> Any:
    """A map over one element. `vmap` would still turn slices into gathers and scatters."""
    first, second = jax.tree.map(lambda x: x[0], (first, second))
    return jax.tree.map(lambda x: jnp.expand_dims(x, 0), function(first, second, *rest))


def _in_turn(function: Callable[..., Any], first: Any, second: Any, *rest: Any) -> Any:
    return jax.lax.map(lambda each: function(*each, *rest), (first, second))


def _packed(chunk: Chunk) -> np.ndarray:
    """As one array, since each is sent to every device by itself."""
    schedule = np.float32(chunk.schedule_iterations).view(np.int32)
    return np.array([chunk.start, chunk.stop, schedule, chunk.begins_row], np.int32)
