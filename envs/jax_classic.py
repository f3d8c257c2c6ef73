"""Gymnasium's classic control tasks in JAX, each for one env. The tests hold them to Gymnasium."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array


class CartPole:
    """Barto, Sutton and Anderson, 1983. The state is x, its speed, the angle and its speed."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2)
    time_limit = 500

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Any, Any]:
        _, speed, angle, spin = state
        mass, pole_mass, arm, sin, cos = 1.1, 0.1, 0.5, jnp.sin(angle), jnp.cos(angle)
        push = (20.0 * action - 10 + pole_mass * arm * spin**2 * sin) / mass
        turn = (9.8 * sin - cos * push) / (arm * (4 / 3 - pole_mass * cos**2 / mass))
        state += 0.02 * jnp.stack([speed, push - pole_mass * arm * turn * cos / mass, spin, turn])
        return state, 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > np.radians(12))


class Acrobot:
    """Sutton, 1996. The state is both angles, then their speeds. Masses and lengths are 1."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (6,)), spaces.Discrete(3)
    time_limit = 500

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)

    def observe(self, state: Array) -> Array:
        around = jnp.stack([jnp.cos(state[:2]), jnp.sin(state[:2])], axis=1)
        return jnp.concatenate([around.ravel(), state[2:]])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Any, Any]:
        def slope(state: Array) -> Array:
            a, b, da, db = state
            sin, cos, hanging = jnp.sin(b) / 2, jnp.cos(b) / 2, 4.9 * jnp.sin(a + b)
            whole, shared = 3.5 + 2 * cos, 1.25 + cos
            pull = -sin * db * (db + 2 * da) + 14.7 * jnp.sin(a) + hanging
            ddb = (action - 1 + shared / whole * pull - sin * da**2 - hanging) / (
                1.25 - shared**2 / whole
            )
            return jnp.stack([da, db, -(shared * ddb + pull) / whole, ddb])

        def stage(last: Array, ahead: Array) -> tuple[Array, Array]:
            return (now := slope(state + ahead * last)), now

        _, slopes = jax.lax.scan(stage, 0 * state, jnp.array([0, 0.1, 0.1, 0.2]))  # Runge-Kutta.
        state += 0.2 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        fastest = jnp.array([4, 9]) * np.pi
        state = jnp.concatenate([_wrapped(state[:2]), state[2:].clip(-fastest, fastest)])
        up = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, up - 1.0, up


class Pendulum:
    """The state is the angle from upright, and its speed."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(-2, 2, (1,))
    time_limit = 200

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (2,), minval=-1) * jnp.array([np.pi, 1])

    def observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Any, Any]:
        (angle, spin), torque = state, action[0]
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + 0.05 * (15 * jnp.sin(angle) + 3 * torque)).clip(-8, 8)
        return jnp.stack([angle + 0.05 * spin, spin]), -cost, False


class MountainCar:
    """Moore, 1990. The state is the position and the speed."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)
    time_limit = 200

    def reset(self, key: Array) -> Array:
        return jnp.stack([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0.0])

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Any, Any]:
        speed = (state[1] + 0.001 * (action - 1) - 0.0025 * jnp.cos(3 * state[0])).clip(-0.07, 0.07)
        position = (state[0] + speed).clip(-1.2, 0.6)
        speed = jnp.where((position <= -1.2) & (speed < 0), 0, speed)
        return jnp.stack([position, speed]), -1.0, (position >= 0.5) & (speed >= 0)


def _wrapped(angle: Array) -> Array:
    return (angle + np.pi) % (2 * np.pi) - np.pi


TASKS = {task.__name__: task for task in (CartPole, Acrobot, Pendulum, MountainCar)}
