"""What JAX does by a platform's name, or through libraries. It needs only JAX, of any release that the
wheel admits. The arguments name the checks to run, and with none all are."""

import contextlib
import gc
import io
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax.experimental import io_callback
from jax.sharding import PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal, assert_raises_regex

RANDOM = np.random.default_rng(0)


def on_xla(function, *arguments):
    return jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))


def assert_as_on_xla(function, *arguments, runner=None, error=1e-4):
    results = (runner or jax.jit(function))(*arguments)
    for got, want in zip(jax.tree.leaves(results), jax.tree.leaves(on_xla(function, *arguments))):
        assert got.device.platform == "minxla" and got.dtype == want.dtype
        got, want = (np.asarray(it).astype("D") for it in (got, want))
        assert_allclose(got, want, rtol=0, atol=error * np.abs(want).max())


@jax.default_matmul_precision("highest")
def factorisations(a):
    positive = a @ a.conj().mT + jnp.eye(a.shape[-1])
    values, vectors = jnp.linalg.eigh(positive)
    u, singular, vh = jnp.linalg.svd(a[..., :2, :], full_matrices=False)
    # The first pivot of this tridiagonal matrix is 0.
    bands = a[..., 0].at[..., 0].set(0), a[..., 1].at[..., 0].set(0), a[..., 2].at[..., -1].set(0)
    return [
        jnp.linalg.cholesky(positive),
        jnp.linalg.solve(a, positive),
        lax.linalg.lu(a),
        jnp.linalg.qr(a),
        (values, abs(vectors), singular, u @ vh),
        lax.linalg.tridiagonal(positive, lower=False),
        lax.linalg.tridiagonal_solve(*bands, a),
        jnp.fft.irfft2(a),
    ]


def linear_algebra():
    a = RANDOM.normal(size=(2, 4, 4)).astype("f")
    assert_as_on_xla(factorisations, a + 1j * a[::-1])
    assert_as_on_xla(lambda a: (jnp.linalg.eigvals(a), jax.scipy.linalg.schur(a[0])), a)


def exports():
    def function(a):
        return factorisations(a), jax.random.bits(jax.random.key(1), (3,))

    a = RANDOM.normal(size=(4, 4)).astype("f")
    for platforms in [["cuda"], ["cpu", "cuda"]]:
        exported = export.export(jax.jit(function), platforms=platforms)(a)
        assert_as_on_xla(function, a, runner=exported.call)


def narrow_types():
    x = RANDOM.normal(size=(16, 8)).astype("f") * 3
    for dtype in [jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e4m3fnuz, jnp.int4]:
        stored = np.clip(x, -7, 7).astype(dtype)
        assert_array_equal(np.asarray(jnp.clip(x, -7, 7).astype(dtype)).view("B"), stored.view("B"))
        product = jax.jit(lambda it: lax.dot(it.T, it, preferred_element_type=jnp.float32))
        assert_array_equal(product(stored), stored.astype("f").T @ stored.astype("f"))


def random_bits():
    with jax.enable_x64(True):
        for algorithm in lax.RandomAlgorithm:
            for shape, dtype in [((3, 5), "u4"), ((3, 4, 5), "u1"), ((5,), "u8"), ((), "u4")]:
                state = np.array([2**40 + 7, 2**64 - 2], "u8")
                draw = jax.jit(lax.rng_bit_generator, static_argnums=(1, 2, 3))
                results = draw(state, shape, dtype, algorithm)
                expected = draw(
                    jax.device_put(state, jax.devices("cpu")[0]), shape, dtype, algorithm
                )
                jax.tree.map(assert_array_equal, results, expected)
    assert len({float(lax.rng_uniform(0.0, 1.0, (4,)).sum()) for _ in range(3)}) > 1


def collectives():
    def exchange(x):
        x = lax.all_gather(x + lax.axis_index("i"), "i", tiled=True)
        return lax.psum(x, "i") + lax.ppermute(x, "i", [(0, 0)]) + lax.ppermute(x, "i", [])

    x = np.arange(4.0, dtype="f")
    assert_array_equal(jax.pmap(exchange, "i")(x[None])[0], 2 * x)
    spec = PartitionSpec("i")
    mesh = jax.sharding.Mesh(jax.devices(), ("i",))
    assert_array_equal(jax.shard_map(exchange, mesh=mesh, in_specs=spec, out_specs=spec)(x), 2 * x)


def callbacks():
    heard = []

    def goes_on(count):
        jax.debug.print("test {}", count)
        return count < 2

    def step(count):
        io_callback(lambda it: heard.append(int(it)), None, count, ordered=True)
        # This one runs a program of its own on the same device.
        return jax.pure_callback(lambda it: jnp.ones((), "i") + int(it), count, count)

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert jax.jit(lambda: lax.while_loop(goes_on, step, jnp.int32(0)))() == 2
        jax.effects_barrier()
    assert heard == [0, 1] and printed.getvalue() == "test 0\ntest 1\ntest 2\n"

    def refuse(x):
        raise ValueError(f"{x} is too large")

    @jax.jit
    def doubled(x):
        def body(_, x):
            return lax.cond(x > 1e6, lambda: jax.pure_callback(refuse, x, x), lambda: 2 * x)

        return lax.fori_loop(0, 20, body, x)

    assert_raises_regex(Exception, "ValueError: 1048576.0 is too large", doubled, 1024.0)
    assert doubled(1.0) == 2**20


def sharing():
    x = jnp.arange(1000.0)
    assert jnp.copy(x).unsafe_buffer_pointer() != x.unsafe_buffer_pointer()

    class Foreign:
        """Another library's array, which has only the protocol."""

        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__
            self.__dlpack_device__ = array.__dlpack_device__

    address = x.unsafe_buffer_pointer()
    shared = jnp.from_dlpack(Foreign(x), copy=False)
    assert shared.device == x.device and shared.unsafe_buffer_pointer() == address
    jax.jit(lambda x: x + 1, donate_argnums=0)(x).block_until_ready()
    assert_array_equal(jax.jit(lambda x: x * 2, donate_argnums=0)(shared), 2 * np.arange(1000.0))

    if jax.devices()[0].device_kind.startswith("cpu"):
        host = np.arange(1000, dtype="f")
        alive = weakref.ref(host)
        borrowed = jnp.from_dlpack(host)
        assert np.from_dlpack(borrowed).ctypes.data == host.ctypes.data
        del host
        assert alive() is not None and borrowed.sum() == 499500
        del borrowed
        gc.collect()
        assert alive() is None


def attention():
    q = RANDOM.normal(size=(1, 8, 2, 16)).astype(jnp.bfloat16)
    results = [
        jax.nn.dot_product_attention(
            q, q, q, is_causal=True, local_window_size=(3, 0), implementation=implementation
        )
        for implementation in ["xla", "cudnn"]
    ]
    assert_array_equal(*results)


def refusals():
    call = jax.ffi.ffi_call("my_kernel", jax.ShapeDtypeStruct((), "f"))
    lacks = r"(?s)UNIMPLEMENTED: error\[program-unsupported\].*jax\.ffi.*features\.py:\d+"
    assert_raises_regex(Exception, lacks, lambda: call(1.0))

    from jax.experimental import pallas

    kernel = pallas.pallas_call(lambda x, y: None, jax.ShapeDtypeStruct((8,), "f"))
    assert_raises_regex(Exception, "minxla lacks Pallas", kernel, jnp.ones(8))


CHECKS = [linear_algebra, exports, narrow_types, random_bits, collectives, callbacks, sharing]
for check in [*CHECKS, attention, refusals]:
    if check.__name__ in sys.argv or len(sys.argv) == 1:
        check()
print("done with JAX", jax.__version__)
