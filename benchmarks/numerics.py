"""Times linear algebra and FFTs on the plugin, beside JAX's own CPU back end in the same process.

    JAX_PLATFORMS=minxla,cpu python numerics.py [--scale N] [NAME...]

It needs the plugin's wheel. MINXLA_DEVICE chooses the device beneath. --scale multiplies the size
of the large matrices, the batches and the FFTs' lengths, to show how the time grows.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Case = tuple[Callable[..., Any], list[Any]]

ROUNDS = 5
SECONDS_PER_ROUND = 0.1


def cases(scale: float) -> dict[str, Callable[[], Case]]:
    random = np.random.default_rng(0)

    def noise(*shape: int) -> Any:
        return random.standard_normal(shape, np.float32)

    def positive(*shape: int) -> Any:
        a = noise(*shape)
        return a @ a.mT / shape[-1] + np.eye(shape[-1], dtype="f")

    def signal(*shape: int) -> Any:
        return noise(*shape) + 1j * noise(*shape)

    def matrix_case(name: str, shape: tuple[int, ...]) -> Case:
        if name == "solve":
            return jnp.linalg.solve, [noise(*shape), noise(*shape[:-1], 1)]
        return getattr(jnp.linalg, name), [(noise if name == "qr" else positive)(*shape)]

    size, batch = round(1024 * scale), round(4096 * scale)
    found: dict[str, Callable[[], Case]] = {}
    for name in ["cholesky", "solve", "qr", "eigh"]:
        found[f"{name}_large"] = partial(matrix_case, name, (size, size))
        found[f"{name}_batch"] = partial(matrix_case, name, (batch, 8, 8))
    found["fft_long"] = lambda: (jnp.fft.fft, [signal(round(2**20 * scale))])
    found["fft_rows"] = lambda: (jnp.fft.fft, [signal(1024, round(400 * scale))])
    found["rfft_rows"] = lambda: (jnp.fft.rfft, [noise(1024, round(400 * scale))])
    return found


def median_seconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS_PER_ROUND:
        start = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    print(f"{'':16}{'minxla ms':>11}{'XLA ms':>11}{'ratio':>7}{'first call s':>14}")
    for name, make in cases(options.scale).items():
        if options.names and not any(part in name for part in options.names):
            continue
        function, arrays = make()
        devices = [jax.devices(platform)[0] for platform in ["minxla", "cpu"]]
        calls = [partial(jax.jit(function), *jax.device_put(arrays, it)) for it in devices]
        start = time.perf_counter()
        jax.block_until_ready(calls[0]())
        first_call = time.perf_counter() - start
        jax.block_until_ready(calls[1]())
        # Taking turns gives both the same share of a busy machine. The pause lets the threads of
        # the other stop spinning.
        rounds: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for call, times in zip(calls, rounds):
                time.sleep(SECONDS_PER_ROUND)
                times.append(median_seconds(call))
        ours, theirs = (1e3 * statistics.median(times) for times in rounds)
        print(f"{name:16}{ours:11.2f}{theirs:11.2f}{ours / theirs:7.2f}{first_call:14.2f}")


if __name__ == "__main__":
    main()
