"""Plans `llama_train` for several H100s, with minxla and with XLA. Needs no GPU.

Each device has two sequences of the batch, and its share of the rows of every weight and of the
optimiser's state. The bytes are those that one device sends in a step, on a ring. minxla's time is
the least of three, and includes Shardy's. The binary is $MINXLA, or minxla on PATH.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

# JAX reads the variable above when it is imported.
import h100
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from large import LARGE
from plan_large import HERE, MINXLA, cpu_seconds, size

SHARDY = [sys.executable, "-m", "minxla_pjrt.shardy"]
COLLECTIVE = r"(all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?"


def lower(count: int) -> Any:
    mesh = Mesh(np.array(h100.devices(count)), "devices")

    def sharded(array: Any) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*["devices"][: array.ndim]))
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    program = LARGE["llama_train"]()
    *state, x = program.args
    batch = jax.ShapeDtypeStruct((count * x.shape[0], *x.shape[1:]), x.dtype)
    args = jax.tree.map(sharded, (*state, batch))
    results = jax.tree.map(sharded, jax.eval_shape(program.function, *args))
    kept = jax.tree.map(lambda it: it.sharding, results)
    return jax.jit(program.function, donate_argnums=(0, 1), out_shardings=kept).lower(*args)


def xla_bytes(module: str, count: int) -> Counter[str]:
    """By kind. Every group is the whole mesh, since that has one axis."""
    types = dict(re.findall(r"%(\S+) = (.*?) [\w-]+\(", module))
    share = (count - 1) / count
    times = {"all-reduce": 2 * share, "all-gather": count - 1, "collective-permute": 1}
    sent: Counter[str] = Counter()
    for kind, operands in re.findall(rf" {COLLECTIVE}\((.*?)\)", module):
        given = sum(size(types[name]) for name in re.findall(r"%([^\s,]+)", operands))
        sent[kind.replace("-", "_")] += round(given * times.get(kind, share))
    return sent


def ours(text: str, folder: Path) -> tuple[dict[str, Any], float]:
    """The report on the partitioned program, and the processor time that it took."""
    folder.mkdir(parents=True, exist_ok=True)
    whole, part = folder / "whole.mlir", folder / "part.mlir"
    whole.write_text(text)
    flags = ["--target", "sm_90", "--emit", "cubin", "--no-cache", "--json", "--output"]
    least = math.inf
    for _ in range(3):
        start = cpu_seconds()
        part.write_bytes(subprocess.check_output([*SHARDY, whole]))
        report = subprocess.check_output([MINXLA, "compile", part, *flags, folder])
        least = min(least, cpu_seconds() - start)
    return json.loads(report), least


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path)
    folder = parser.parse_args().dir
    h100.share_ptxas()
    os.environ["PYTHONPATH"] = str(HERE.parent / "pjrt/python")
    print("Each figure is minxla's/XLA's.")
    for count in 8, 64:
        lowered = lower(count)
        report, seconds = ours(lowered.as_text(), folder / str(count))
        start = cpu_seconds()
        compiled = lowered.compile()
        xla_seconds = cpu_seconds() - start
        theirs = xla_bytes(compiled.as_text(), count)
        own: Counter[str] = Counter()
        for collective in report["collectives"]:
            own[collective["kind"]] += collective["sent_bytes"] * collective["count"]
        scratch = report["scratch_bytes"], compiled.memory_analysis().temp_size_in_bytes
        print(
            f"{count} devices: sent_mb={own.total() / 1e6:.0f}/{theirs.total() / 1e6:.0f}",
            f"scratch_mb={scratch[0] / 1e6:.0f}/{scratch[1] / 1e6:.0f}",
            f"compile_cpu_s={seconds:.2f}/{xla_seconds:.2f}",
        )
        for kind in sorted(own | theirs):
            print(f"  {kind}: {own[kind] / 1e6:.1f}/{theirs[kind] / 1e6:.1f}", flush=True)


if __name__ == "__main__":
    main()
