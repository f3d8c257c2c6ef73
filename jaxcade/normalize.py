"""Running statistics, and the normalisers of observations and rewards built on them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxcade.rollout import Rollout

CLIP = 10.0  # Normalised vectors and rewards stay within this many deviations.
MOTION_GAIN = 1.6  # An Atari frame deviates from the mean this much more than from the one before.


class Moments(NamedTuple):
    samples: Array
    mean: Array
    variance: Array


def no_moments(shape: tuple[int, ...] = (), deviation: float = 1.0) -> Moments:
    """The deviation serves until the first samples replace it."""
    return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.full(shape, deviation**2, jnp.float32))


def add_samples(moments: Moments, x: Array, valid: Array) -> Moments:
    """Merges the valid entries of `x[T, N, ...]` by the parallel formula of Chan et al. (1979)."""
    weight = valid.reshape(valid.shape + (1,) * (x.ndim - 2)) / jnp.maximum(valid.sum(), 1)
    mean = (weight * x).sum((0, 1))
    variance = (weight * (x - mean) ** 2).sum((0, 1))
    count = moments.samples + valid.sum()
    share, shift = valid.sum() / jnp.maximum(count, 1), mean - moments.mean
    pooled = (1 - share) * (moments.variance + share * shift**2) + share * variance
    return Moments(count, moments.mean + share * shift, pooled)


def normalize_part(moments: Moments, x: Array) -> Array:
    """Standardises one part of a stacked observation by the moments of its single frames.

    All pixels of an image share one deviation, as most never change and would divide by nothing.
    """
    if x.dtype == bool:  # A mask of actions.
        return x
    centred = x.reshape(len(x), -1, *moments.mean.shape) - moments.mean
    if x.ndim == 4:
        floor = 1.0 if x.dtype == jnp.uint8 else 1e-4
        return (centred * jax.lax.rsqrt(moments.variance.mean() + floor)).reshape(x.shape)
    return jnp.clip(centred * jax.lax.rsqrt(moments.variance + 1e-8), -CLIP, CLIP).reshape(x.shape)


def with_differences(x: Array, stack: int) -> Array:
    """In a stack of images, each but the newest becomes its difference from the next.

    Successive frames are nearly equal, so a network is slow to find what moves in them by itself.
    """
    if x.ndim != 4:
        return x
    channels = x.shape[1] // stack
    older, newer = x[:, :-channels], x[:, channels:]
    return jnp.concatenate([MOTION_GAIN * (older - newer), x[:, -channels:]], axis=1)


class RewardScale(NamedTuple):
    moments: Moments  # Of the discounted sums of past rewards.
    running: Array  # [N]: that sum, for each env's current episode.


def no_reward_scale(num_envs: int) -> RewardScale:
    return RewardScale(no_moments(), jnp.zeros(num_envs))


def scale_rewards(scale: RewardScale, rollout: Rollout, gamma: float) -> tuple[RewardScale, Array]:
    """Divides rewards by the deviation of their discounted sum, as OpenAI's baselines do."""

    def accumulate(running: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        reward, valid, age = row
        running = jnp.where(valid, gamma * running * (age > 0) + reward, 0)
        return running, running

    rows = rollout.reward, rollout.valid, rollout.age[: len(rollout.valid)]
    running, sums = jax.lax.scan(accumulate, scale.running, rows)
    moments = add_samples(scale.moments, sums, rollout.valid)
    reward = jnp.clip(rollout.reward * jax.lax.rsqrt(moments.variance + 1e-8), -CLIP, CLIP)
    return RewardScale(moments, running), reward


def masked_mean(x: Array, valid: Array) -> Array:
    """Zero if nothing is valid."""
    return jnp.where(valid, x, 0).sum() / jnp.maximum(valid.sum(), 1)


def masked_variance(x: Array, valid: Array) -> Array:
    return masked_mean((x - masked_mean(x, valid)) ** 2, valid)


def standardize(x: Array, valid: Array) -> Array:
    return (x - masked_mean(x, valid)) / (jnp.sqrt(masked_variance(x, valid)) + 1e-8)
