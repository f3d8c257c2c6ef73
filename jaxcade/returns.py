"""Estimates of the return, and targets for them. Rollouts have the shape [T, N]."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxcade.normalize import masked_variance
from jaxcade.rollout import Rollout


def discounted_sums(x: Array, discount: Array) -> Array:
    """y[t] = x[t] + discount[t] * y[t + 1], with nothing after the last row."""

    def step(following: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = row[0] + row[1] * following
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(x[0]), (x, discount), reverse=True)[1]


def gae(rollout: Rollout, value: Array, gamma: float, lambda_: float) -> Array:
    """Generalised advantage estimates (Schulman et al., 2016), from the values of rows 0 to T.

    A[t] = delta[t] + gamma * lambda * A[t+1], with delta[t] = r[t] + gamma * V[t+1] - V[t].
    The sum stops at an episode's end. Only termination zeroes V[t+1]: after a truncation, row t+1
    holds the episode's true last observation.
    """
    chex.assert_equal_shape([rollout.reward, value[1:]])
    delta = rollout.reward + gamma * jnp.where(rollout.terminated, 0, value[1:]) - value[:-1]
    goes_on = rollout.valid & ~rollout.terminated & ~rollout.truncated
    return discounted_sums(jnp.where(rollout.valid, delta, 0), gamma * lambda_ * goes_on)


def munchausen_bonus(scaled_log_pi: Array, scale: float) -> Array:
    """What Munchausen adds to a reward: scale * max(t log pi(a|s), -1), at a temperature t."""
    return scale * jnp.maximum(scaled_log_pi, -1)


def munchausen(
    q: Array, action: Array, next_q: Array, scale: float, temperature: float
) -> tuple[Array, Array, Array]:
    """The parts of a Munchausen target (Vieillard et al., 2020), with pi = softmax(Q / t).

    They are the next policy, the reward's bonus, and what is added to the next value, which is
    t H(pi(.|s')).
    """
    log_pi, next_log_pi = (jax.nn.log_softmax(x / temperature) for x in (q, next_q))
    taken = jnp.take_along_axis(log_pi, action[:, None], axis=1)[:, 0]
    entropy = -(jnp.exp(next_log_pi) * next_log_pi).sum(-1)
    return jnp.exp(next_log_pi), munchausen_bonus(temperature * taken, scale), temperature * entropy


def quantile_loss(quantiles: Array, fractions: Array, targets: Array) -> tuple[Array, Array]:
    """sum_i mean_j |fraction_i - [u_ij < 0]| Huber(u_ij), with u_ij = target_j - quantile_i
    (Dabney et al., 2018). Also mean |u|. The arguments are [batch, quantiles]."""
    error = targets[:, None, :] - quantiles[:, :, None]
    losses = abs(fractions[:, :, None] - (error < 0)) * optax.huber_loss(error)
    return losses.mean(2).sum(1), abs(error).mean((1, 2))


def explained_variance(value: Array, target: Array, valid: Array) -> Array:
    """1 - Var(target - value) / Var(target), or 0 if the targets do not vary."""
    total = masked_variance(target, valid)
    return jnp.where(total > 0, 1 - masked_variance(target - value, valid) / total, 0)


class ReturnRange(NamedTuple):
    """The extreme discounted sums over any stretch of rewards, which bound typical returns."""

    # [2, N]: the lowest and highest that end now. They cross truncations, as bootstraps do.
    running: Array
    low: Array
    high: Array

    def support(self) -> tuple[Array, Array]:
        margin = 0.1 * (self.high - self.low) + 1e-3
        return self.low - margin, self.high + margin


def no_return_range(num_envs: int) -> ReturnRange:
    return ReturnRange(jnp.zeros((2, num_envs)), jnp.zeros(()), jnp.zeros(()))


def widen_return_range(seen: ReturnRange, rollout: Rollout, gamma: float) -> ReturnRange:
    def step(seen: ReturnRange, row: tuple[Array, Array, Array]) -> tuple[ReturnRange, None]:
        reward, terminated, valid = row
        before = jnp.stack([jnp.minimum(seen.running[0], 0), jnp.maximum(seen.running[1], 0)])
        running = jnp.where(valid, gamma * before + reward, seen.running)
        low, high = jnp.minimum(seen.low, running.min()), jnp.maximum(seen.high, running.max())
        return ReturnRange(jnp.where(terminated, 0, running), low, high), None

    return jax.lax.scan(step, seen, (rollout.reward, rollout.terminated, rollout.valid))[0]
