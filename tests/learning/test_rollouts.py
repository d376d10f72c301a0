"""The parts of the on-policy agents, each against a definition or another library."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxrl_envs
from helpers import assert_close
from jaxrl.learning import distributions, epochs, losses, rollouts
from jaxrl.networks.gru import GRU
from jaxrl_envs import Box, MultiDiscrete, Transition

KEY = jaxrl_envs.key(0)
RANDOM = np.random.default_rng(0)


def rollout(steps, envs=6):
    ending = RANDOM.choice(3, (steps, envs), p=[0.7, 0.15, 0.15])
    rewards = np.float32(RANDOM.normal(size=(steps, envs)))
    return Transition(None, None, rewards, None, ending == 1, ending == 2)


@pytest.mark.parametrize("trace", [0.0, 0.7, 1.0])
def test_a_lambda_return_is_the_weighted_mean_of_its_n_step_returns(trace):
    steps, following = rollout(9), np.float32(RANDOM.normal(size=(9, 6)))
    found = jax.jit(rollouts.lambda_returns)(steps, following, 0.9, trace)
    for start, env in np.ndindex(9, 6):
        mean = earned = 0
        for n, at in enumerate(range(start, 9)):
            earned += 0.9**n * steps.reward[at, env]
            future = 0.9 ** (n + 1) * following[at, env] * ~steps.terminated[at, env]
            is_last = steps.terminated[at, env] or steps.truncated[at, env] or at == 8
            mean += trace**n * (1 if is_last else 1 - trace) * (earned + future)
            if is_last:
                break
        assert found[start, env] == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize(("steps", "gap"), [(1, 5), (11, 1), (11, 4), (11, 500)])
def test_a_truncated_step_takes_the_value_of_its_own_last_observation(steps, gap):
    truncated = (np.arange(steps)[:, None] + np.arange(12)) % gap == 0
    began, led_to = np.float32(RANDOM.normal(size=(2, steps, 12)))
    led_to[:-1] = np.where(truncated[:-1], led_to[:-1], began[1:])
    found = jax.jit(lambda x: rollouts.next_values(2 * began, truncated, gap, lambda x: 2 * x, x))
    assert_close(found(led_to), 2 * led_to)


def test_rewards_are_divided_by_the_spread_of_their_discounted_sums():
    scale, under_way, wanted = rollouts.RewardScale.init(), np.zeros(6, "f"), []
    update, own = jax.jit(lambda scale, sums: scale.update(sums, lambda x: x)), np.zeros(6)
    for steps in (rollout(5), rollout(5), rollout(5)):
        sums, under_way = jax.jit(rollouts.discounted_sums)(steps, under_way, 0.9)
        scale = update(scale, sums)
        for reward, ended in zip(steps.reward, steps.terminated | steps.truncated, strict=True):
            wanted.append(0.9 * own + reward)
            own = wanted[-1] * ~ended
    assert scale.apply(1.0) == pytest.approx(1 / np.std(wanted), rel=1e-5)
    for steady_or_rare in (np.full(4096, 7, "f"), np.float32([7] + [0] * 4095)):
        assert update(scale.init(), steady_or_rare).apply(np.float32([7, 3.5])).tolist() == (
            pytest.approx([10, 5])
        )
    assert update(scale.init(), np.zeros(4096, "f")).apply(0.0) == 0


def test_an_epoch_deals_every_sample_once_and_evenly():
    dealt = epochs.dealt(KEY, epochs.EpochSettings(epochs=600, minibatches=3), 12)
    dealt = np.array(dealt).reshape(600, 3, 4)
    assert (np.sort(dealt.reshape(600, 12)) == np.arange(12)).all()
    assert stats.chisquare(np.bincount(dealt[:, 0].ravel())).pvalue > 0.01
    together = [{0, 1} <= set(minibatch) for minibatch in dealt.reshape(-1, 4)]
    assert sum(together) == pytest.approx(600 / 3, rel=0.15)


def test_ppos_losses_on_cases_worked_by_hand():
    ratios, advantages = np.float32([1.5, 1.5, 0.5, 0.5, 1.1]), np.float32([2, -2, 2, -2, 2])

    def surrogate(log_ratio):
        return losses.clipped_surrogate(log_ratio, advantages, 0.2)

    assert_close(surrogate(np.log(ratios)), np.float32([-2.4, 3, -1, 1.6, -2.2]))
    slope = jax.jit(jax.grad(lambda x: surrogate(x).sum()))
    assert_close(slope(np.log(ratios)), np.float32([0, 3, -1, 0, -2.2]))
    assert np.isfinite(slope(np.full(5, 200, "f"))).all()
    values, before, targets = np.float32([[2, -2, 0.1], [0, 0, 0], [3, 3, 3]])
    for clip, errors in ((0.5, [2.5, 5, 2.9]), (0.0, [1, 5, 2.9])):
        found = losses.clipped_value_loss(values, before, targets, clip)
        assert_close(found, np.square(errors) / 2)


@pytest.mark.parametrize("legal", [None, [True, False, True, False, True, True]])
def test_a_categorical_draws_as_its_chances_say(legal):
    each, size = distributions.over(MultiDiscrete([2, 3], start=[-1, 10])), 20_000
    outputs = np.float32([0.3, -1, -0.2, 0.5, 1e9, 1.0])  # the first element has no third value
    logits = np.add.outer(outputs[[0, 2]], outputs[[1, 3, 5]]).ravel()
    chances = special.softmax(np.where(legal or True, logits, -np.inf))

    @jax.jit
    def drawn(outputs, legal):
        draws = each.draw(KEY, outputs, None, legal)
        return each.action(draws, legal), *each.log_chance_and_entropy(outputs, None, legal, draws)

    actions, log_chance, entropy = drawn(np.tile(outputs, (size, 1)), legal and np.array([legal]))
    numbers = np.asarray(actions - np.array([-1, 10])) @ [3, 1]
    np.testing.assert_allclose(np.bincount(numbers) / size, chances, atol=0.01)
    assert_close(log_chance, np.log(chances[numbers]))
    assert_close(entropy, np.full(size, stats.entropy(chances)))


def test_a_gaussian_has_scipys_density_and_keeps_actions_within_their_bounds():
    each = distributions.over(Box([0, -np.inf, 1], [4, np.inf, np.inf]))
    means, spread = np.tile(np.float32([0.5, 7, 2]), (20_000, 1)), np.float32([0.4, 2, 1])
    draws = each.draw(KEY, means, np.log(spread), None)
    np.testing.assert_allclose(np.std(draws, axis=0), spread, rtol=0.02)
    log_chance, entropy = each.log_chance_and_entropy(means, np.log(spread), None, draws)
    normal = stats.multivariate_normal(means[0], spread**2)
    assert_close((log_chance, entropy[0]), (normal.logpdf(draws), normal.entropy()))
    assert each.action(np.float32([[0.5, -9, 5], [3, 9, 0]])).tolist() == [[3, -9, 5], [4, 9, 1]]


@pytest.mark.usefixtures("_full_precision")
def test_the_gru_is_flaxs_and_forgets_at_an_episodes_end():
    like = jax.eval_shape(lambda: GRU.init(KEY, 3, 4))
    gru = jax.tree.map(lambda x: np.float32(RANDOM.normal(size=x.shape)), like)
    kernels, biases, held = (np.split(x, 3, axis=-1) for x in gru[:3])
    params = {f"i{k}": {"kernel": kernels[i], "bias": biases[i]} for i, k in enumerate("rzn")}
    params |= {f"h{k}": {"kernel": held[i]} for i, k in enumerate("rzn")}
    params["hn"]["bias"] = gru.candidate_bias
    features, ended = np.float32(RANDOM.normal(size=(5, 6, 3))), rollout(5).terminated
    memory, cell = np.ones((6, 4), "f"), jax.jit(nn.GRUCell(4).apply)
    along = jax.jit(GRU.along)(gru, memory, features, ended)
    for step in range(5):
        wanted, _ = cell({"params": params}, memory, features[step])
        assert_close((along[step], jax.jit(GRU.step)(gru, memory, features[step])), (wanted,) * 2)
        memory = jnp.where(ended[step, :, None], 0, wanted)
