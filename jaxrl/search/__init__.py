"""Monte Carlo tree search over a batch of positions. It works by itself, in any environment."""

from jaxrl.search.planning import Evaluator, Plan, plan
from jaxrl.search.rollouts import random_action, random_rollouts
from jaxrl.search.rules import PUCT, UCT, Gumbel, Rule

__all__ = [
    "PUCT",
    "UCT",
    "Evaluator",
    "Gumbel",
    "Plan",
    "Rule",
    "plan",
    "random_action",
    "random_rollouts",
]
