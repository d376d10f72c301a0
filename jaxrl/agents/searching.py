"""An agent that plays by searching the real environment, guided by a two-headed network."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import pydantic

from jaxrl.agents import opponents
from jaxrl.agents.episodes import Episodes, play_match
from jaxrl.agents.schedules import GradientAgent
from jaxrl.networks.custom import checked_parameters
from jaxrl.networks.inputs import Normaliser, blank, features
from jaxrl.networks.mlp import MLP, Widths
from jaxrl.networks.two_headed import ResidualTower
from jaxrl.search import PUCT, Gumbel, Plan, Rule, plan
from jaxrl.search.planning import MAX_SIMULATIONS
from jaxrl.search.rules import GumbelSettings, PUCTSettings
from jaxrl_envs import Board, Discrete, Env, UsageError, count, fixed, number
from jaxrl_envs.board import NO_CELL

_RULED_OUT = -1e9


class Guide(NamedTuple):
    """The policy of a searching agent."""

    params: Any
    normaliser: Normaliser | None
    cells: jax.Array  # [actions] the board's, so that `act` avoids taken ones by itself


class SearchAgent(GumbelSettings, PUCTSettings, GradientAgent):
    gamma: float = number(1.0, "Discount.", ge=0, le=1)
    search: Literal["gumbel", "puct"] = fixed("gumbel", "Gumbel needs fewer simulations.")
    simulations: int = count(32, "Simulations for each move of training.", le=MAX_SIMULATIONS)
    prior_temperature: float = number(
        1.0, "Divides the logits in training's searches. Above 1, equal moves stay in play.", gt=0
    )
    eval_simulations: int = count(
        32, "The same for evaluation; 0 is the bare network.", ge=0, le=MAX_SIMULATIONS
    )
    opponent: str = fixed("random", "In a game, evaluation plays random or mcts:SIMULATIONS.")

    network: Literal["auto", "mlp", "resnet"] | Callable[[int], nn.Module] = fixed(
        "auto",
        "mlp, resnet, or module:factory for actions + 1 outputs. auto takes resnet on grids.",
    )
    hidden: Widths = fixed((128,), "Widths of the MLP, or of the one on top of the tower.")
    channels: int = count(32, "The residual tower's width.", le=4096)
    blocks: int = count(2, "Its blocks, of two convolutions each.", ge=0, le=100)
    layer_norm: bool = fixed(False, "LayerNorm before each of the MLP's ReLUs.")
    value_scale: float = number(
        1.0, "The size of the largest returns; in a game, their limit.", gt=0
    )

    board: Board | None = pydantic.Field(default=None, exclude=True)

    loops_on_data: ClassVar[bool] = True

    @pydantic.field_validator("opponent")
    @classmethod
    def _is_known(cls, name: str) -> str:
        opponents.simulations_of(name)
        return name.lower()

    @property
    def num_actions(self) -> int:
        assert isinstance(self.action_space, Discrete)
        return self.action_space.n

    @property
    def rule(self) -> Rule:
        kind = Gumbel if self.search == "gumbel" else PUCT
        return kind.model_construct(**{name: getattr(self, name) for name in kind.names()})

    @property
    def module(self) -> nn.Module:
        if callable(self.network):
            return self.network(self.num_actions + 1)
        if self.network == "mlp" or (self.network == "auto" and not self._sees_a_grid):
            return MLP(
                self.hidden, self.num_actions + 1, self.layer_norm, products=self.product_type
            )
        return ResidualTower(
            self.channels,
            self.blocks,
            self.hidden,
            self.num_actions,
            self.layer_norm,
            self.product_type,
        )

    @property
    def _sees_a_grid(self) -> bool:
        return len(self.observation_space.shape) == 3

    def init_guide(self, key: jax.Array, normaliser: Normaliser | None) -> Guide:
        space = self.observation_space
        example = features(space, blank(space), None)
        params = checked_parameters(self.module, self.num_actions + 1, key, example)
        cells = self.board.cells if self.board else (NO_CELL,) * self.num_actions
        return Guide(params, normaliser, jnp.array(cells, jnp.int32))

    def outputs(self, guide: Guide, observations: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The logits, and the value head before `value` scales it."""
        inputs = features(self.observation_space, observations, guide.normaliser)
        outputs = jnp.asarray(self.module.apply({"params": guide.params}, inputs))
        return outputs[:, :-1], outputs[:, -1]

    def value(self, env: Env, head: jax.Array) -> jax.Array:
        return self.value_scale * (jnp.tanh(head) if env.competitive else head)

    def without_taken_cells(
        self, guide: Guide, observations: jax.Array, logits: jax.Array
    ) -> jax.Array:
        if not self._sees_a_grid or observations.shape[-1] < 2:
            return logits
        taken = jnp.float32(observations[..., :2]).sum(axis=-1).reshape(observations.shape[0], -1)
        needs = jax.nn.one_hot(guide.cells, taken.shape[1], dtype=jnp.float32)
        return jnp.where(taken @ needs.T > 0, _RULED_OUT, logits)

    def action_preferences(self, policy: Guide, observations: jax.Array) -> jax.Array:
        return self.without_taken_cells(policy, observations, self.outputs(policy, observations)[0])

    def act(self, policy: Guide, observations: jax.Array) -> jax.Array:
        return jnp.argmax(self.action_preferences(policy, observations), axis=-1).astype(jnp.int32)

    def plan(
        self,
        key: jax.Array,
        guide: Guide,
        env: Env,
        states: Any,
        rule: Rule | None = None,
    ) -> Plan:
        """Search as in evaluation, or with an exploring `rule` as in training."""

        simulations, softening = self.simulations, self.prior_temperature
        if rule is None:
            rule, simulations, softening = self.rule.greedy(), self.eval_simulations, 1

        def evaluate(key: jax.Array, states: Any) -> tuple[jax.Array, jax.Array]:
            logits, head = self.outputs(guide, jax.vmap(env.observe)(states))
            return logits / softening, self.value(env, head)

        return plan(key, env, states, evaluate, rule, simulations, gamma=self.gamma)

    def choose_actions(self, key: jax.Array, policy: Guide, env: Env, states: Any) -> jax.Array:
        return self.plan(key, policy, env, states).action

    def play_episodes(self, key: jax.Array, policy: Guide, env: Env, episodes: int) -> Episodes:
        if not env.competitive:
            return super().play_episodes(key, policy, env, episodes)
        other = opponents.opponent(self.opponent, env)
        opening = opponents.usual_opening(env)
        return play_match(key, env, self.as_player(policy, env), other, episodes, opening)

    def for_env(self, env: Env) -> Self:
        return super().for_env(env).replace(board=env.board)

    def check(self, env: Env) -> None:
        name = type(env.unwrapped).__name__
        if not isinstance(env.action_space, Discrete):
            raise UsageError(
                f"{type(self).__name__} needs discrete actions, but those of {name} are "
                "continuous. Try ddpg."
            )
        if env.competitive and env.num_players != 2:
            raise UsageError(f"A game must have two players, but {name} has {env.num_players}.")
        if env.own_rewards and env.num_players > 1:
            raise UsageError(f"The players of {name} have separate rewards, which a search lacks.")
        if self.network == "resnet" and len(env.observation_space.shape) != 3:
            raise UsageError("network = resnet needs observations of rows × columns × planes.")
        env.check_determinism()
        env.check_discount(self.gamma)
