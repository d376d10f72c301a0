"""The rules by which a search chooses what to try, and what to play in the end.

Arrays here are [actions, batch].
"""

import abc
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.search.tree import LEAST_PRIOR, Nodes, first_best
from jaxrl_envs import count, fixed, number
from jaxrl_envs.settings import Settings


class Rule(Settings):
    """A rule must prefer the highest prior at a node that has tried nothing yet."""

    least_span: float = number(1e-8, "The narrowest range that values are scaled by.", gt=0)

    @abc.abstractmethod
    def scores(self, nodes: Nodes) -> jax.Array:
        """A node tries the legal action with the highest score."""

    def choose(self, nodes: Nodes) -> jax.Array:
        return _best_legal(nodes, self.scores(nodes))

    def draw_noise(self, key: jax.Array, legal: jax.Array) -> jax.Array:
        """What makes a root explore."""
        return jnp.zeros(legal.shape, jnp.float32)

    def root_prior(self, prior: jax.Array, noise: jax.Array) -> jax.Array:
        return prior

    def choose_at_root(self, roots: Nodes, noise: jax.Array, simulations: int) -> jax.Array:
        return self.choose(roots)

    def conclude(
        self, key: jax.Array, roots: Nodes, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The action to play, and the improved policy. Of the most visited, the best is played."""
        return _most_visited(roots, roots.q), roots.visits / roots.visits.sum(axis=0)

    def greedy(self) -> "Rule":
        """The same rule without exploration, for playing as well as it can."""
        return self


class UCT(Rule):
    """UCB1 at every node (Kocsis and Szepesvári 2006). Priors only order the first tries."""

    exploration: float = number(2**0.5, "The weight of the confidence bound.", ge=0)

    def scores(self, nodes: Nodes) -> jax.Array:
        bound = jnp.sqrt(jnp.log(nodes.total(nodes.visits)) / nodes.visits)
        tried = nodes.q + self.exploration * bound
        return jnp.where(nodes.visits > 0, tried, 1e30 * (1 + nodes.prior))


class PUCTSettings(Settings):
    c_puct: float = number(1.25, "PUCT: the weight of the prior.", ge=0)
    c_base: float = number(19652.0, "PUCT: the visits over which that weight grows.", gt=0)
    dirichlet_alpha: float = number(0.3, "PUCT: the concentration of the root's noise.", gt=0)
    dirichlet_fraction: float = number(0.25, "PUCT: its share of the root's prior.", ge=0, le=1)
    temperature: float = number(1.0, "PUCT: moves are drawn by visits^(1/T); 0 is greedy.", ge=0)


class PUCT(PUCTSettings, Rule):
    """AlphaZero's rule, with values scaled to each node's range as in MuZero."""

    def scores(self, nodes: Nodes) -> jax.Array:
        tried, total = nodes.visits > 0, 1 + nodes.total(nodes.visits)
        known = jnp.where(tried, nodes.q, nodes.value)
        low = jnp.minimum(nodes.lowest(known), nodes.value)
        span = jnp.maximum(jnp.maximum(nodes.highest(known), nodes.value) - low, self.least_span)
        weight = jnp.sqrt(total) * (self.c_puct + jnp.log(1 + (total + 1) / self.c_base))
        return jnp.where(tried, nodes.q - low, 0) / span + weight * nodes.prior / (nodes.visits + 1)

    def draw_noise(self, key: jax.Array, legal: jax.Array) -> jax.Array:
        return jax.nn.softmax(_log_gamma(key, self.dirichlet_alpha, legal.shape), 0, where=legal)

    def root_prior(self, prior: jax.Array, noise: jax.Array) -> jax.Array:
        mixed = prior + self.dirichlet_fraction * (noise - prior)
        return jnp.where(prior > 0, jnp.maximum(mixed, LEAST_PRIOR), 0)

    def conclude(
        self, key: jax.Array, roots: Nodes, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        best, weights = super().conclude(key, roots, noise)
        gumbel = jax.random.gumbel(key, weights.shape, jnp.float32)
        drawn = first_best(jnp.log(roots.visits) + self.temperature * gumbel)
        return jnp.where(self.temperature > 0, drawn, best), weights

    def greedy(self) -> "PUCT":
        return self.replace(dirichlet_fraction=0.0, temperature=0.0)


class GumbelSettings(Settings):
    considered_actions: int = count(16, "Gumbel: the most actions that a root tries.", le=1024)
    gumbel_scale: float = number(1.0, "Gumbel: the scale of the root's noise; 0 is greedy.", ge=0)
    c_visit: float = number(50.0, "Gumbel: values weigh c_scale × (c_visit + visits).", ge=0)
    c_scale: float = number(0.1, "Gumbel: see c_visit.", ge=0)
    rescale_values: bool = fixed(True, "Gumbel: scale each node's values to their range first.")


class Gumbel(GumbelSettings, Rule):
    """Sequential halving over actions drawn without replacement (Danihelka et al. 2022)."""

    def scores(self, nodes: Nodes) -> jax.Array:
        return self._improved_policy(nodes) - nodes.visits / (1 + nodes.total(nodes.visits))

    def draw_noise(self, key: jax.Array, legal: jax.Array) -> jax.Array:
        return self.gumbel_scale * jax.random.gumbel(key, legal.shape, jnp.float32)

    def choose_at_root(self, roots: Nodes, noise: jax.Array, simulations: int) -> jax.Array:
        most = min(self.considered_actions, len(roots.prior))
        schedule = jnp.asarray(halving_schedule(most, simulations), jnp.float32)
        legal = roots.total(jnp.int32(roots.legal))
        due = schedule[jnp.minimum(legal, most), jnp.int32(roots.total(roots.visits))]
        scores = jnp.where(roots.visits == due, self._root_scores(roots, noise), -jnp.inf)
        return _best_legal(roots, scores)

    def conclude(
        self, key: jax.Array, roots: Nodes, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return _most_visited(roots, self._root_scores(roots, noise)), self._improved_policy(roots)

    def greedy(self) -> "Gumbel":
        return self.replace(gumbel_scale=0.0)

    def _root_scores(self, roots: Nodes, noise: jax.Array) -> jax.Array:
        return noise + jnp.log(roots.prior) + self._advantages(roots)

    def _improved_policy(self, nodes: Nodes) -> jax.Array:
        advantages = jnp.where(nodes.legal, self._advantages(nodes), -jnp.inf)
        weights = nodes.prior * jnp.exp(advantages - nodes.highest(advantages))
        return weights / nodes.total(weights)

    def _advantages(self, nodes: Nodes) -> jax.Array:
        """The paper's σ of the completed values, less a constant."""
        values = completed_values(nodes)
        low, weight = (
            nodes.lowest(values),
            self.c_scale * (self.c_visit + nodes.highest(nodes.visits)),
        )
        if self.rescale_values:
            weight /= jnp.maximum(nodes.highest(values) - low, self.least_span)
        return (values - low) * weight


def completed_values(nodes: Nodes) -> jax.Array:
    """Each action's value. An untried one gets a mix of the estimate and the tried ones' values."""
    tried, total = nodes.visits > 0, nodes.total(nodes.visits)
    weights = jnp.where(tried, nodes.prior, 0)
    mean = nodes.total(weights * nodes.q) / jnp.maximum(nodes.total(weights), LEAST_PRIOR)
    return jnp.where(tried, nodes.q, (nodes.estimate + total * mean) / (total + 1))


@functools.cache
def halving_schedule(most_actions: int, simulations: int) -> np.ndarray:
    """[actions considered, simulation]: how many visits the action to try must have had."""
    table = np.tile(np.arange(simulations), (most_actions + 1, 1))
    for actions in range(2, most_actions + 1):
        rounds, left, visits, filled = math.ceil(math.log2(actions)), actions, 0, 0
        while filled < simulations:
            each = max(1, simulations // (rounds * left))
            phase = np.repeat(visits + np.arange(each), left)[: simulations - filled]
            table[actions, filled : filled + len(phase)] = phase
            left, visits, filled = max(2, left // 2), visits + each, filled + len(phase)
    return table


def _best_legal(nodes: Nodes, scores: jax.Array) -> jax.Array:
    return nodes.first_best(jnp.where(nodes.legal, scores, -jnp.inf))


def _most_visited(roots: Nodes, scores: jax.Array) -> jax.Array:
    return _best_legal(roots, jnp.where(roots.visits == roots.visits.max(axis=0), scores, -jnp.inf))


def _log_gamma(key: jax.Array, alpha: float | jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Logarithms of Gamma(α) draws, by Marsaglia and Tsang's (2000) method for α + 1.

    `jax.random.gamma` loops over the elements on a CPU. Here each gets four tries at once, of which
    all fail less than once in 100,000 times; it then takes the distribution's centre.
    """
    normal_key, uniform_key = jax.random.split(key)
    normal = jax.random.normal(normal_key, (4, *shape), jnp.float32)
    log_uniform = -jax.random.exponential(uniform_key, (5, *shape), jnp.float32)
    centre = alpha + 2 / 3
    root = 1 + normal / jnp.sqrt(9 * centre)
    log_cube = 3 * jnp.log(jnp.maximum(root, 1e-30))
    accepted = log_uniform[1:] < normal**2 / 2 + centre * (1 - root**3 + log_cube)
    return jnp.select(list(accepted), list(log_cube)) + jnp.log(centre) + log_uniform[0] / alpha
