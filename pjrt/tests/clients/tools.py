"""JAX's profiler, its analyses and its saved executables.

The first argument is a folder to work in, and the others name the checks to run.
"""

import gzip
import json
import os
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable
from numpy.testing import assert_array_equal, assert_raises_regex

X, W = np.ones((32, 64), "f"), np.ones((64, 16), "f")


def layer(x, w):
    return jnp.maximum(x @ w, 0).sum(1), x + 1


def compiled():
    return jax.jit(layer, donate_argnums=0).lower(X, W).compile()


def analyses():
    it = compiled()
    assert it.cost_analysis()["flops"] == 2 * 32 * 64 * 16
    assert it.cost_analysis()["bytes accessed"] >= 2 * X.nbytes + W.nbytes
    memory = it.memory_analysis()
    assert memory.argument_size_in_bytes == X.nbytes + W.nbytes
    assert memory.output_size_in_bytes == X.nbytes + 32 * 4
    assert memory.alias_size_in_bytes == X.nbytes
    assert 'custom_call_target="dot_' in it.as_text() and "tools.py:" in it.as_text()
    for function in [
        lambda x: (),
        lambda x: x,
        lambda x: jax.lax.scan(lambda a, b: (a @ a, b), x[:, :32], x),
    ]:
        assert "ENTRY" in jax.jit(function).lower(X).compile().as_text()


def profile():
    it = compiled()
    with jax.profiler.trace("profile"):
        jax.block_until_ready(it(X, W))
    (trace,) = Path("profile").glob("**/*.trace.json.gz")
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    (product,) = (event for event in events if event.get("name", "").startswith("dot_"))
    assert "tools.py:" in product["args"]["source"] and product["dur"] > 0
    assert "hlo_op" in product["args"]


def save():
    Path("saved").write_bytes(pickle.dumps(serialize_executable.serialize(compiled())))


def load():
    payload, *trees = pickle.loads(Path("saved").read_bytes())
    sums, _ = serialize_executable.deserialize_and_load(payload, *trees)(X, W)
    assert_array_equal(sums, np.full(32, 1024))
    damaged = payload.replace(b'"arguments"', b'"argumints"')
    assert_raises_regex(
        Exception, "damaged", serialize_executable.deserialize_and_load, damaged, *trees
    )


def cache():
    jax.config.update("jax_compilation_cache_dir", "cache")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.monitoring.register_event_listener(lambda event, **_: print(event))
    assert_array_equal(compiled()(X, W)[0], np.full(32, 1024))


os.chdir(sys.argv[1])
for name in sys.argv[2:]:
    globals()[name]()
