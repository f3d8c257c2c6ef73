import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import assert_close
from scipy import integrate, stats

import envs
from jaxcade.config import RunConfig
from jaxcade.model import make_model
from jaxcade.normalize import MOTION_GAIN
from networks import conv
from networks.dense import product
from networks.distributions import Categorical, Gaussian
from networks.q_network import NoisyLinear, QNetwork, noisy_product
from networks.torsos import Torso

RNG = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(RNG.normal(size=shape), jnp.float32)


@pytest.mark.parametrize(
    ("shape", "size", "stride", "padding", "outputs"),
    [
        ((84, 84, 4), 8, 4, 0, 5),
        ((15, 23, 16), 4, 2, 0, 70),
        ((9, 7, 3), 3, 1, 1, 5),
        ((5, 6, 12), 3, 1, 0, 2),
        ((13, 12, 12), 3, 1, 1, 9),
        ((12, 12, 12), 2, 1, 1, 3),
        ((84, 64, 3), 5, 5, 0, 80),
        ((9, 10, 3), 3, 2, 1, 5),
        ((7, 8, 9), 1, 2, 0, 2),
        ((4, 5, 9), 1, 1, 2, 2),
        ((12, 14, 3), 5, 3, 2, 4),
        ((9, 9, 64), 3, 1, 0, 64),
        ((3, 3, 9), 3, 1, 0, 2),
        ((8, 11, 9), 4, 1, 3, 2),
        ((9, 8, 9), 5, 1, 2, 2),
        ((9, 8, 9), 7, 1, 1, 2),
    ],
)
def test_the_cpu_convolution_and_its_gradients_equal_the_plain_one(
    shape, size, stride, padding, outputs
):
    x, kernel = normal(2, *shape), normal(size, size, shape[-1], outputs)
    kernel /= size * shape[-1] ** 0.5

    def results(form):
        grad = jax.value_and_grad(lambda x, k: jnp.sin(form(x, k, stride, padding)).mean(), (0, 1))
        return jax.jit(lambda x, k: (form(x, k, stride, padding), grad(x, k)))(x, kernel)

    assert_close(results(conv.cpu_conv), results(conv.plain_conv), atol=2e-5, rtol=1e-4)


def test_the_cpu_convolution_has_the_plain_second_derivative_where_an_image_is_blank():
    x, kernel = normal(2, 8, 8, 9).at[:, :5].set(0), normal(3, 3, 9, 4) / 9

    def of_penalty(form):
        slope = jax.grad(lambda x: jnp.cos(form(x, kernel, 1)).sum())
        return jax.jit(jax.grad(lambda x: (slope(x) ** 2).sum()))(x)

    assert_close(of_penalty(conv.cpu_conv), of_penalty(conv.plain_conv), atol=1e-4)


def test_a_new_network_has_the_plain_gradient_on_frames_that_are_mostly_black():
    frames = np.zeros((3, 4, 84, 84), np.float32)
    frames[:, :, 21:26, 30:47] = RNG.random((3, 4, 5, 17))
    torso = Torso([(4, 84, 84)], "nature", 0.5, (32,), "relu", rngs=nnx.Rngs(0))

    def gradient():
        return nnx.jit(nnx.grad(lambda torso, x: jnp.sin(torso((x,))).sum()))(torso, frames)

    with conv.plain_convolutions():
        plain = gradient()
    assert_close(gradient(), plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(2, 40, 20), (30, 8, 20), (30, 60, 20), (30, 20, 2)])
def test_the_cpu_product_equals_the_plain_one_in_both_modes_of_differentiation(shape):
    def results(form):
        def total(x, kernel):
            return jnp.sin(form(x, kernel)).mean()

        return jax.jit(lambda: jax.jvp(jax.value_and_grad(total, (0, 1)), inputs, tangents))()

    inputs, tangents = ((normal(*shape[:2]), normal(*shape[1:])) for _ in range(2))
    assert_close(results(product), results(jnp.dot), atol=1e-4)


def test_max_pool_and_its_gradient_equal_reduce_windows():
    def results(pool):
        return jax.jit(lambda: (pool(x), jax.grad(lambda x: jnp.sin(pool(x)).sum())(x)))()

    x = normal(2, 7, 10, 3)
    plain = results(lambda x: nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))))
    assert_close(results(conv.max_pool), plain, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "shape", "width", "hidden", "parameters"),
    [
        ("nature", (4, 84, 84), 1, [512], 8224 + 32832 + 36928 + 3137 * 512),
        ("nature", (4, 84, 84), 0.5, [512], 4112 + 8224 + 9248 + 1569 * 256),
        ("impala", (3, 64, 64), 1, [256], 448 + 4 * 2320 + 4640 + 9 * 9248 + 2049 * 256),
        ("efficient", (4, 84, 84), 1, [], 3232 + 51264),
        ("mlp", (4,), 2, [8, 8], 5 * 16 + 17 * 16),
    ],
)
def test_torsos_have_the_published_sizes(name, shape, width, hidden, parameters):
    def make():
        torso = Torso([shape], name, width, hidden, "relu", rngs=nnx.Rngs(0))
        assert torso([jnp.zeros((2, *shape))]).shape == (2, torso.features)
        return nnx.state(torso)

    assert sum(x.size for x in jax.tree.leaves(jax.eval_shape(make))) == parameters


def test_categorical_against_scipy():
    p, q = np.array([0.2, 0.5, 0.3]), np.array([0.6, 0.1, 0.3])
    pi = Categorical(jnp.log(p)[None])
    assert pi.entropy()[0] == pytest.approx(stats.entropy(p))
    assert pi.kl(Categorical(jnp.log(q)[None]))[0] == pytest.approx(stats.entropy(p, q))
    assert pi.log_prob(pi.mode())[0] == pytest.approx(np.log(0.5))
    draws = Categorical(jnp.tile(jnp.log(p), (20000, 1))).sample(jax.random.key(0))
    np.testing.assert_allclose(np.bincount(draws) / 20000, p, atol=0.015)


def test_gaussian_against_scipy():
    p, q = stats.norm(1, 0.5), stats.norm(-1, 2)
    pi, other = (
        Gaussian(jnp.full((9000, 2), d.mean()), jnp.full((9000, 2), np.log(d.std())))
        for d in (p, q)
    )
    kl = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -5, 7)[0]
    assert pi.kl(other)[0] == pytest.approx(2 * kl, rel=1e-5)
    assert pi.entropy()[0] == pytest.approx(2 * p.entropy(), rel=1e-5)
    assert pi.log_prob(jnp.array([0.3, 2.0]))[0] == pytest.approx(
        p.logpdf([0.3, 2]).sum(), rel=1e-5
    )
    assert stats.kstest(np.ravel(pi.sample(jax.random.key(0))), p.cdf).pvalue > 0.01


def test_a_noisy_layer_equals_its_noisy_weights():
    layer, x, noise = NoisyLinear(4, 3, 0.5, nnx.Rngs(0)), normal(2, 4), normal(7)
    weights = layer.mean.kernel[...] + 0.25 * np.outer(noise[:4], noise[4:])
    expected = x @ weights + layer.mean.bias[...] + 0.25 * noise[4:]
    np.testing.assert_allclose(layer(x, noise), expected, atol=1e-5)


@pytest.mark.parametrize("rows", [2, 16])
def test_the_noisy_products_gradients_equal_the_plain_ones(rows):
    def plain(x, mean, sigma, into, out_of):
        return x @ (mean + sigma * jnp.outer(into, out_of))

    def gradients(product, inputs):
        return jax.jit(jax.grad(lambda *a: jnp.sin(product(*a)).sum(), (0, 1, 2)))(*inputs)

    inputs = normal(rows, 4), normal(4, 3), normal(4, 3), normal(4), normal(3)
    assert_close(gradients(noisy_product, inputs), gradients(plain, inputs), atol=1e-5)


def test_dueling_values_average_to_the_value_stream():
    rngs, x = nnx.Rngs(0), normal(2, 4)
    network = QNetwork(Torso([(4,)], "mlp", 1, [], "relu", rngs=rngs), 8, 3, 5, True, None, rngs)
    value = network.heads[1].mean(jax.nn.relu(network.hidden[1].mean(x)))
    np.testing.assert_allclose(network((x,), None).mean(1), value, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3, 64, 64), (3, 3, 2, 32), (1, 1, 5, 1)])
def test_spectral_norm_and_its_gradient_equal_those_by_the_svd(shape):
    def plain(kernel):
        return kernel / jnp.linalg.norm(kernel.reshape(-1, shape[-1]), 2)

    kernel, weights = normal(*shape), normal(*shape)
    assert_close(conv.spectrally_normalized(kernel), plain(kernel), rtol=5e-3)
    grads = [
        jax.grad(lambda k, f=f: (f(k) * weights).sum())(kernel)
        for f in (conv.spectrally_normalized, plain)
    ]
    assert np.linalg.norm(grads[0] - grads[1]) <= 0.02 * np.linalg.norm(grads[1])


def test_adaptive_pooling_by_hand():
    """Five columns in three windows are 0-1, 1-3 and 3-4. Two rows in three are 0, 0-1 and 1."""
    x = jnp.array([[1.0, 2, 9, 3, 4], [8, 0, 0, 0, 5]])[None, :, :, None]
    assert conv.adaptive_max_pool(x, 3)[0, :, :, 0].tolist() == [[2, 9, 4], [8, 9, 5], [8, 0, 5]]


def test_layer_norm_standardises_each_pixels_channels_and_each_dense_layer():
    torso = Torso([(3, 40, 40)], "nature", 0.25, [16], "tanh", layer_norm=True, rngs=nnx.Rngs(0))
    x = normal(2, 3, 40, 40)
    inner = torso.cnns[0](x.transpose(0, 2, 3, 1), lambda x: x)
    for values in (inner, np.arctanh(torso([x]))):
        assert_close((values.mean(-1), values.std(-1) - 1), (0, 0), atol=1e-3)


def test_layer_norm_can_leave_the_convolutions_alone():
    torso = Torso([(3, 40, 40)], "patches", 1, [16], "tanh", layer_norm="dense", rngs=nnx.Rngs(0))
    x = normal(2, 3, 40, 40)
    once, twice = (torso.cnns[0](k * x.transpose(0, 2, 3, 1), jax.nn.relu) for k in (1, 2))
    assert_close(2 * once, twice, atol=1e-4)
    assert_close(np.arctanh(torso([x])).std(-1), 1, atol=1e-3)


class Seen(nnx.Module):
    def __call__(self, observation):
        return observation


@pytest.mark.parametrize(("stack", "channels"), [(4, 1), (3, 3), (1, 3)])
def test_frame_differences_pair_each_channel_with_its_own_in_the_next_frame(stack, channels):
    options = {"stack_num": stack, "gray_scale": channels == 1}
    spec = envs.describe("Pong", options).spec
    model = make_model(RunConfig(frame_differences=True), spec, Seen())
    frames = RNG.integers(256, size=(2, stack, channels, 84, 84), dtype=np.uint8)
    (seen,) = model(frames.reshape(2, -1, 84, 84))
    seen, frames = seen.reshape(frames.shape), frames / 255
    assert_close(seen[:, -1], frames[:, -1], atol=1e-6)
    assert_close(seen[:, :-1], -MOTION_GAIN * np.diff(frames, axis=1), atol=1e-6)
