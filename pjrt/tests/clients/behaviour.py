"""What JAX expects of a back end, besides right numbers. The arguments name the checks to run."""

import contextlib
import gc
import gzip
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_array_equal, assert_raises_regex


def in_use():
    gc.collect()
    return jax.devices()[0].memory_stats()["bytes_in_use"]


def transfers():
    x = np.arange(120).reshape(2, 3, 4, 5) % 100
    views = [x, x.T, x[:, ::-1, 1:, ::2], x[:, :0], x[0, 0, 0, 1, ...], x[:1, :1].swapaxes(0, 3)]
    views += [np.broadcast_to(x[0, 0, 0], (3, 5))]
    types = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
    with jax.enable_x64():
        for dtype in [*types.split(), jnp.bfloat16]:
            for view in views:
                for host in [view.astype(dtype), x.astype(dtype)[:, ::-1, 1:, ::2]]:
                    assert_array_equal(jax.device_put(host), host, strict=True)
        for view in views:
            assert_array_equal(jax.device_put(view) + 1, view + 1)


def donation():
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = jnp.arange(1000.0)
    address, y = x.unsafe_buffer_pointer(), step(x)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address
    assert_array_equal(y, np.arange(1000.0) + 1)

    # Each of these shares its memory with something that must not change.
    copy, constant = jnp.copy(y), jax.jit(lambda: np.arange(1000.0, dtype="f") ** 2)
    first, second = jax.jit(lambda x: (x * 2, x * 2))(y)
    jax.block_until_ready([step(copy), step(constant()), step(first)])
    assert_array_equal(y, np.arange(1000.0) + 1)
    assert_array_equal(constant(), np.arange(1000.0) ** 2)
    assert_array_equal(second, 2 * np.arange(1000.0) + 2)

    # NumPy may read an array in place.
    view = np.asarray(y)
    step(y).block_until_ready()
    assert_array_equal(view, np.arange(1000.0) + 1)


def deletion():
    before = in_use()
    x = jax.device_put(np.ones(1 << 20, "f"))
    assert in_use() == before + (4 << 20)
    x.delete()
    assert in_use() == before
    assert_raises_regex(RuntimeError, "deleted", np.asarray, x)


def threads():
    step = jax.jit(lambda x, by: jnp.roll(x, 1) + by, donate_argnums=0)

    def work(number):
        x = jnp.zeros(64 + number % 3, "i")
        for _ in range(20):
            x = step(x, number)
        return np.unique(x.block_until_ready()).item()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [20 * number for number in range(16)]


def refusals():
    error = jax.errors.JaxRuntimeError
    assert_raises_regex(error, "lacks integers of one bit", jax.device_put, np.ones(2, jnp.int1))
    full = r"(?s)RESOURCE_EXHAUSTED: error\[out-of-memory\].*fix: "
    assert_raises_regex(error, full, jnp.ones, 1 << 44)
    assert jnp.ones(3).sum() == 3


def reports() -> None:
    """jaxlib aborts on an error from some entries. Here each query may raise, but must return."""
    x = jnp.ones((2, 3))
    compiled = jax.jit(lambda x: x @ x.T).lower(x).compile()
    profile = gzip.decompress(jax.profiler.device_memory_profile())
    assert b"buffer" in profile and b"executable" in profile

    executable = compiled.runtime_executable()
    is_cpu = x.device.device_kind.startswith("cpu")
    assert (executable.size_of_generated_code_in_bytes() == 0) == is_cpu
    for subject in [compiled, executable, x.device.client, x.device, x.device.default_memory(), x]:
        for name in dir(subject):
            if not name.startswith("_") and name != "delete":
                with contextlib.suppress(Exception):
                    getattr(subject, name)()


def layouts() -> None:
    host = np.arange(24.0, dtype="f").reshape(2, 3, 4)
    x = jax.device_put(host)
    compiled = jax.jit(lambda x: (x.sum(), x[0])).lower(x).compile()
    assert [it.layout.major_to_minor for it in compiled.output_formats] == [(), (0, 1)]
    assert compiled.input_formats[0][0].layout.major_to_minor == (0, 1, 2)

    first, second, auto = (
        Format(layout, x.sharding) for layout in [Layout((1, 2, 0)), Layout((2, 0, 1)), Layout.AUTO]
    )
    assert_array_equal(jax.jit(lambda x: x + 1, out_shardings=auto)(x), host + 1)
    for source in [host, x]:
        moved = jax.device_put(source, first)
        assert moved.format.layout.major_to_minor == (1, 2, 0)
        assert_array_equal(moved, host)
        assert_array_equal(moved + x, 2 * host)
    step = jax.jit(lambda x: x + 1, in_shardings=first, out_shardings=second, donate_argnums=0)
    result = step(moved)
    assert result.format.layout.major_to_minor == (2, 0, 1)
    assert_array_equal(result, host + 1)


def training():
    model = nn.Sequential([nn.Dense(256), nn.gelu, nn.LayerNorm(), nn.Dense(10)])
    optimiser, random = optax.adamw(3e-3), np.random.default_rng(0)
    centres = random.normal(size=(10, 64)).astype("f")
    weights = model.init(jax.random.key(0), centres)
    state = optimiser.init(weights)

    @jax.jit(donate_argnums=(0, 1))
    def step(weights, state, x, labels):
        def loss(weights):
            scores = model.apply(weights, x)
            return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

        value, slopes = jax.value_and_grad(loss)(weights)
        updates, state = optimiser.update(slopes, state, weights)
        return optax.apply_updates(weights, updates), state, value

    losses, memory = [], []
    for number in range(1, 201):
        labels = random.integers(10, size=2048)
        x = centres[labels] + random.normal(size=(2048, 64)).astype("f")
        weights, state, loss = step(weights, state, x, labels)
        losses.append(float(loss))
        if number in (20, 200):
            memory.append((in_use(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    print(f"loss {losses[0]:.3f} to {losses[-1]:.5f}; device bytes and peak KiB: {memory}")
    assert losses[-1] < losses[0] / 100
    # Leaking each batch would take 90 MiB.
    assert memory[1][0] == memory[0][0] and memory[1][1] < memory[0][1] + (8 << 10)


for name in sys.argv[1:]:
    globals()[name]()
