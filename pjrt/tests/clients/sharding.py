"""Programs for four devices. The arguments name the checks to run."""

import gc
import os
import signal
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal, assert_raises_regex

HEADS, WORDS, LAYERS = 4, 64, 2

jax.config.update("jax_default_matmul_precision", "highest")


def mesh_of(*sizes):
    return jax.make_mesh(sizes, tuple("xy"[: len(sizes)]), (AxisType.Auto,) * len(sizes))


def initial_weights(width):
    random = np.random.default_rng(0)
    shapes = {name: (width, width) for name in ("query", "key", "value", "mix")}
    shapes |= {"up": (width, 4 * width), "down": (4 * width, width)}

    def draw(shape):
        return (random.normal(size=shape) / np.sqrt(shape[0])).astype("f")

    layers = [{name: draw(shape) for name, shape in shapes.items()} for _ in range(LAYERS)]
    return {"words": draw((WORDS, width)), "layers": layers}


def loss(weights, tokens):
    x = weights["words"][tokens[:, :-1]]
    for layer in weights["layers"]:
        normal = jax.nn.standardize(x)
        names = "query", "key", "value"
        heads = [(normal @ layer[name]).reshape(*x.shape[:2], HEADS, -1) for name in names]
        x += jax.nn.dot_product_attention(*heads, is_causal=True).reshape(x.shape) @ layer["mix"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
    logs = jax.nn.log_softmax(x @ weights["words"].T)
    return -jnp.take_along_axis(logs, tokens[:, 1:, None], -1).mean()


def step(state, tokens):
    weights, velocity = state
    value, slopes = jax.value_and_grad(loss)(weights, tokens)
    velocity = jax.tree.map(lambda old, new: 0.9 * old + new, velocity, slopes)
    return (jax.tree.map(lambda w, v: w - 0.05 * v, weights, velocity), velocity), value


def prepare(mesh, weight_spec, batch_spec, width):
    """The compiled step, and its arguments."""

    def put(host, spec):
        return jax.make_array_from_callback(host.shape, NamedSharding(mesh, spec), host.__getitem__)

    weights = initial_weights(width)
    state = weights, jax.tree.map(np.zeros_like, weights)
    state = jax.tree.map_with_path(lambda path, it: put(it, weight_spec(path[-1].key)), state)
    tokens = put(np.random.default_rng(1).integers(WORDS, size=(8, 9), dtype="i"), batch_spec)
    kept = jax.tree.map(lambda it: it.sharding, state), NamedSharding(mesh, P())
    jitted = jax.jit(step, donate_argnums=0, out_shardings=kept)
    return jitted.lower(state, tokens).compile(), state, tokens


def train(mesh, weight_spec, batch_spec, between=lambda _: None):
    """The losses of three steps, and the weights after them."""
    compiled, state, tokens = prepare(mesh, weight_spec, batch_spec, 32)
    losses = []
    for done in range(1, 4):
        state, value = compiled(state, tokens)
        losses.append(float(value))
        between(done)
    return losses, state[0]


def transformer():
    expected, weights = train(mesh_of(1), lambda _: P(), P())
    assert expected[2] < expected[0]
    by_rows = ("mix", "down", "words")
    data_parallel = lambda _: P(), P("x")
    fully_sharded = lambda _: P("x"), P("x")
    tensor_parallel = lambda name: P("x") if name in by_rows else P(None, "x"), P()
    for specs in data_parallel, fully_sharded, tensor_parallel:
        losses, trained = train(mesh_of(4), *specs)
        assert_allclose(losses, expected, rtol=1e-5)
        jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), trained, weights)


def memory():
    def held(count):
        """A device's arrays, and what a step needs beside them."""
        compiled, *_arguments = prepare(mesh_of(count), lambda _: P("x"), P("x"), 512)
        gc.collect()
        arrays = max(device.memory_stats()["bytes_in_use"] for device in jax.devices())
        needs = compiled.memory_analysis()
        new_outputs = needs.output_size_in_bytes - needs.alias_size_in_bytes
        return arrays + needs.temp_size_in_bytes + new_outputs

    share = held(4) / held(1)
    print(f"fully sharded, a device holds {share:.3f} of what one alone does")
    assert 0.25 <= share <= 0.35


def collectives():
    x = np.arange(64, dtype="f").reshape(16, 4) % 7
    parts = x.reshape(4, 4, 4)
    turn = partial(lax.ppermute, axis_name="x", perm=[(i, (i + 1) % 4) for i in range(4)])
    for function, expected in [
        (lambda x: lax.psum(x, "x"), [parts.sum(0)] * 4),
        (lambda x: lax.pmax(x, "x"), [parts.max(0)] * 4),
        (lambda x: lax.all_gather(x, "x", tiled=True), [x] * 4),
        (lambda x: lax.psum_scatter(x, "x", tiled=True), parts.sum(0)),
        (lambda x: lax.all_to_all(x, "x", 0, 0), parts.swapaxes(0, 1)),
        (turn, np.roll(parts, 1, 0)),
        (lambda x: lax.ppermute(x, "x", [(3, 1)]), [0 * parts[0], parts[3], *0 * parts[2:]]),
        (lambda x: x + lax.axis_index("x"), parts + np.arange(4)[:, None, None]),
        (lambda x: lax.fori_loop(0, 5, lambda _, x: turn(x), x), np.roll(parts, 5, 0)),
    ]:
        mapped = jax.shard_map(function, mesh=mesh_of(4), in_specs=P("x"), out_specs=P("x"))
        assert_array_equal(np.ravel(jax.jit(mapped)(x)), np.ravel(expected))

    pairs = jax.pmap(lambda x: lax.psum(x, "i", axis_index_groups=[[0, 3], [1, 2]]), "i")
    assert_array_equal(pairs(parts), parts + parts[::-1])
    first, *_, last = jax.devices()
    moved = jax.device_put(jax.device_put(x, first), last) + 1
    assert moved.devices() == {last}
    assert_array_equal(moved, x + 1)


def pitfalls():
    """What Shardy alone partitions wrongly, or crashes on."""
    mesh = mesh_of(2, 2)

    def rows(x):
        return lax.with_sharding_constraint(x, NamedSharding(mesh, P(("x", "y"))))

    def convolved(a, b, groups):
        image, kernel = a.reshape(4, 4, 4), b[:3].reshape(3, 2, 4)[:, : 2 // groups].repeat(2, 1)
        numbers = "NHC", "HIO", "NHC"
        y = lax.conv_general_dilated(image, kernel, (2,), "SAME", None, None, numbers, groups)
        return (y**2).mean()

    a, b = np.random.default_rng(0).normal(size=(2, 8, 8)).astype("f")
    for function in [
        lambda a, b: rows(a[:, :6].T @ b) * 2,
        lambda a, b: rows(a[:, :6].sum(0)) * 2,
        lambda a, b: a.T @ b + b.T @ a + a.sum(0),
        lambda a, b: a.at[np.array([3, 4, 6, 7])].set(a[:1]) + jnp.roll(b, 0, 0),
        lambda a, b: jax.grad(lambda a: jnp.cumprod(a, 0).sum())(a),
        lambda a, b: jax.grad(convolved, 1)(a, b, 1),
        lambda a, b: jax.grad(convolved, 1)(a, b, 2),
        lambda a, b: a + jax.random.uniform(jax.random.key(0, impl="rbg"), a.shape),
        lambda a, b: jnp.linalg.eigvalsh(a @ a.T),
        lambda a, b: jax.pure_callback(lambda x: np.cumsum(x, 0), a, a) + b,
        lambda a, b: jax.scipy.special.erf(a) + lax.top_k(b, 1)[0],
    ]:
        expected = jax.jit(function)(*jax.device_put((a, b), NamedSharding(mesh, P())))
        for spec in P("x", "y"), P(("x", "y")):
            sharded = jax.device_put((a, b), NamedSharding(mesh, spec))
            assert_allclose(jax.jit(function)(*sharded), expected, rtol=1e-4, atol=1e-4)


def refusals():
    def uneven(x):
        return lax.cond(lax.axis_index("x") < 3, lambda: x + lax.psum(x, "x"), lambda: x)

    mapped = jax.shard_map(uneven, mesh=mesh_of(4), in_specs=P("x"), out_specs=P("x"))
    lost = r"rank-lost.*rank 3 never comes"
    assert_raises_regex(jax.errors.JaxRuntimeError, lost, lambda: np.array(mapped(np.ones(4))))
    assert jax.pmap(lambda x: lax.psum(x, "i"), "i")(np.ones(4))[0] == 4


def callbacks():
    heard = []

    def tell(x):
        jax.debug.callback(lambda x: heard.append(x.shape), x)
        io_callback(lambda x: heard.append(x.shape), None, x, ordered=True)

    x = jax.device_put(np.ones((4, 2)), NamedSharding(mesh_of(4), P("x")))
    jax.jit(tell)(x)
    each = partial(jax.debug.callback, lambda x: heard.append(x.shape))
    jax.jit(jax.shard_map(each, mesh=mesh_of(4), in_specs=P("x"), out_specs=None))(x)
    jax.effects_barrier()
    assert heard == [(4, 2)] * 2 + [(1, 2)] * 4


def checkpoints():
    import orbax.checkpoint as orbax

    host, path = np.arange(64.0, dtype="f").reshape(8, 8), os.path.abspath("checkpoint")
    other = NamedSharding(mesh_of(4), P(None, "x"))
    with orbax.StandardCheckpointer() as store:
        store.save(path, {"w": jax.device_put(host, NamedSharding(mesh_of(2, 2), P("x", "y")))})
        store.wait_until_finished()
        restored = store.restore(path, {"w": jax.ShapeDtypeStruct((8, 8), "f", sharding=other)})
    assert restored["w"].sharding == other
    assert_array_equal(restored["w"], host)


def executables():
    for numbers in [3], [3, 1, 0, 2]:
        devices = [jax.devices()[number] for number in numbers]
        x = jax.device_put(np.arange(8.0), NamedSharding(Mesh(devices, "x"), P("x")))
        saved = serialize(jax.jit(lambda x: x - x.sum()).lower(x).compile())
        loaded = deserialize_and_load(*saved, execution_devices=devices)
        assert_array_equal(loaded(x), np.arange(8) - 28)


def process():
    """One of two processes, with two devices each. `FATE` is what becomes of the second."""
    address, number, fate = os.environ["JOB"], int(os.environ["PROCESS"]), os.environ["FATE"]
    jax.distributed.initialize(
        address, 2, number, [0, 1], "deactivate", coordinator_bind_address=address
    )
    alone = Mesh(jax.local_devices()[:1], "x")
    expected, _ = train(alone, lambda _: P(), P())

    def between(steps):
        if (number, fate, steps) == (1, "killed", 2):
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        weight_spec = P() if (number, fate) == (1, "astray") else P("x")
        losses, _ = train(mesh_of(4), lambda _: weight_spec, P("x"), between)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        print(error, file=sys.stderr, flush=True)
        # JAX would wait for the other process at exit.
        os._exit(1)
    assert_allclose(losses, expected, rtol=1e-5)
    print("matches")


for name in sys.argv[1:]:
    globals()[name]()
