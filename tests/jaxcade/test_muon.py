import jax
import numpy as np
import optax
import pytest
from helpers import assert_close

from jaxcade.optimize import make_optimizer


@pytest.mark.parametrize("rank", [2, 64])
def test_muon_takes_the_steps_of_optaxs_and_keeps_its_state(rank):
    rng = np.random.default_rng(0)

    def gradient():
        tall = rng.normal(size=(400, rank)) @ rng.normal(size=(rank, 64))
        return jax.tree.map(np.float32, {"tall": tall, "wide": tall[:8], "bias": tall[0]})

    ours = make_optimizer("muon", 1e-8, None)
    theirs = optax.chain(optax.identity(), optax.contrib.muon(-1, beta=0.9, consistent_rms=0.2))
    params = gradient()
    state = theirs.init(params)
    for _ in range(3):
        grads = gradient()
        step, own_state = jax.jit(ours.update)(grads, state, params)
        expected, state = jax.jit(theirs.update)(grads, state, params)
        assert_close((step, own_state), (expected, state), atol=1e-3)
