"""Times the compiling of long unrolled programs for an H100, with minxla and with XLA. Needs no GPU.

    unrolled.py DIR [NAME...]

Each time is from StableHLO to machine code, with no cache, and is the least of three. It is in
seconds of all cores together. The binary is $MINXLA, or minxla on PATH.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h100
import jax
import jax.numpy as jnp
from plan_large import MINXLA, cpu_seconds

RUNS = 3


def stacked_sines(x: Any) -> Any:
    return jnp.stack([jnp.sin(x[row]) for row in range(len(x))])


def chain(x: Any, scale: Any) -> Any:
    for _ in range(300):
        x = jnp.tanh(x) * scale + 0.1
    return x


def chain_of_constants(x: Any) -> Any:
    for step in range(300):
        x = jnp.tanh(x) * (1 + step / 1000) + 0.1
    return x


def recurrence(weights: Any, inputs: Any) -> Any:
    states = [inputs[0]]
    for step in range(1, len(inputs)):
        states.append(jnp.tanh(states[-1] @ weights + inputs[step]))
    return jnp.stack(states)


def leapfrog(position: Any, velocity: Any) -> Any:
    for _ in range(200):
        velocity -= 0.01 * jnp.sin(position)
        position += 0.01 * velocity
    return position, velocity


PROGRAMS: dict[Callable[..., Any], list[tuple[int, ...]]] = {
    stacked_sines: [(128, 64)],
    chain: [(1024,), ()],
    chain_of_constants: [(1024,)],
    recurrence: [(64, 64), (100, 32, 64)],
    leapfrog: [(1024,), (1024,)],
}


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        start = cpu_seconds()
        work()
        times.append(cpu_seconds() - start)
    return min(times)


def measure(function: Callable[..., Any], folder: Path, sharding: Any) -> str:
    args = [jax.ShapeDtypeStruct(it, jnp.float32, sharding=sharding) for it in PROGRAMS[function]]
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "program.mlir"
    plain = [jax.ShapeDtypeStruct(it.shape, it.dtype) for it in args]
    program.write_text(jax.jit(function).lower(*plain).as_text())

    command = [MINXLA, "compile", str(program), "--target", "sm_90", "--no-cache", "--json"]
    plan = json.loads(subprocess.check_output(command))
    ours = least_seconds(lambda: subprocess.check_output([*command, "--emit", "cubin"]))

    lowered = []
    for _ in range(RUNS):
        jax.clear_caches()
        lowered.append(jax.jit(function).lower(*args))
    theirs = least_seconds(lambda: lowered.pop().compile())
    counts = f"kernels={len(plan['kernels'])} launches={plan['launches']}"
    return f"{counts} minxla_s={ours:.2f} xla_s={theirs:.2f}"


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    h100.share_ptxas()
    sharding = jax.sharding.make_single_device_sharding(h100.devices()[0])
    for function in PROGRAMS:
        name = function.__name__
        if name in args.names or not args.names:
            print(f"{name:20}{measure(function, args.dir / name, sharding)}", flush=True)


if __name__ == "__main__":
    main()
