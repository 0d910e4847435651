"""Exports the workloads and measures minxla beside XLA on each, in one run.

    measure.py export DIR [NAME...]   NAME.mlir, NAME.in.safetensors, NAME.out.safetensors
    measure.py check DIR [NAME...]    minxla's results against XLA's (--device, --precision)
    measure.py plan DIR [NAME...]     both compilers for an H100; needs no GPU
    measure.py time DIR [NAME...]     run time of both on --device cpu or cuda

Needs Python 3.12 with the packages in requirements.txt. The binary is $MINXLA, or
minxla on PATH; where there is none, plan and time print XLA's figures alone.
"""

import argparse
import json
import math
import os
import re
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
MINXLA = os.environ.get("MINXLA") or shutil.which("minxla")

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("verb", choices=["export", "check", "plan", "time"])
parser.add_argument("dir", type=Path)
parser.add_argument("names", nargs="*")
parser.add_argument("--device", default="cpu")
parser.add_argument("--precision", choices=["highest", "default"], default="highest")
parser.add_argument("--models", default=HERE / "models.py", help="a file that defines WORKLOADS")
ARGS = parser.parse_args()
os.environ["JAX_PLATFORMS"] = "cuda" if (ARGS.verb, ARGS.device) == ("time", "cuda") else "cpu"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

# JAX reads the variables above when it is imported.
import h100
import jax
import numpy as np
from safetensors.flax import load_file, save_file

# Relative L2 error allowed in each output. Integers must be equal.
TOLERANCE = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 2e-2}
# With TF32, which also flips a few ReLUs and so moves a training step's gradients by about 2e-2.
TF32_TOLERANCE, TF32_TRAINING_TOLERANCE = 5e-3, 1e-1
HLO_BYTES = {
    "pred": 1,
    "s8": 1,
    "u8": 1,
    "bf16": 2,
    "f16": 2,
    "s16": 2,
    "u16": 2,
    "f32": 4,
    "s32": 4,
    "u32": 4,
    "f64": 8,
    "s64": 8,
    "u64": 8,
}
NO_LAUNCH = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "after-all"}


def flatten(name: str) -> tuple[Any, list[Any]]:
    """The workload as a jitted function from a flat list of arrays to a flat list."""
    function, args = WORKLOADS[name]()
    leaves, tree = jax.tree.flatten(args)

    def main(*flat: Any) -> Any:
        return jax.tree.leaves(function(*jax.tree.unflatten(tree, flat)))

    return jax.jit(main, keep_unused=True), leaves


def minxla(verb: str, name: str, *flags: Any) -> str:
    command = [MINXLA or "minxla", verb, ARGS.dir / f"{name}.mlir", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr.strip()[:200]}")
    return done.stdout


def inputs(name: str) -> list[Any]:
    return ["--input", ARGS.dir / f"{name}.in.safetensors", "--device", ARGS.device]


def export(name: str) -> dict[str, Any]:
    function, args = flatten(name)
    text = function.lower(*args).as_text()
    ARGS.dir.mkdir(parents=True, exist_ok=True)
    (ARGS.dir / f"{name}.mlir").write_text(text)
    for side, prefix, arrays in (("in", "arg", args), ("out", "out", function(*args))):
        tensors = {f"{prefix}{i}": jax.numpy.asarray(a) for i, a in enumerate(arrays)}
        save_file(tensors, ARGS.dir / f"{name}.{side}.safetensors")
    return {"lines": text.count("\n"), "args": len(args)}


def check(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        output = f"{scratch}/out.safetensors"
        minxla("run", name, *inputs(name), "--precision", ARGS.precision, "--output", output)
        actual = load_file(output)
    tolerance = dict(TOLERANCE)
    if ARGS.precision == "default":
        tolerance["float32"] = (
            TF32_TRAINING_TOLERANCE if name.endswith("_train") else TF32_TOLERANCE
        )
    worst = 0.0
    for key, want in load_file(ARGS.dir / f"{name}.out.safetensors").items():
        got = actual[key]
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            raise RuntimeError(f"{key} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        a, b = np.asarray(got, np.float64), np.asarray(want, np.float64)
        error = float(np.linalg.norm(a - b) / max(np.linalg.norm(b), 1e-30))
        if not error <= tolerance.get(want.dtype.name, 0.0):
            raise RuntimeError(f"{key} is off by {error:.3g}")
        worst = max(worst, error)
    return {"error": worst}


def hlo_bytes(shape: str) -> int:
    return sum(
        HLO_BYTES[dtype] * math.prod(int(d) for d in dims.split(",") if d)
        for dtype, dims in re.findall(r"(\w+)\[([\d,]*)\]", shape)
    )


def hlo_cost(text: str, computation: str) -> tuple[int, int]:
    """Launches and traffic of one computation of an optimised module; a loop body counts once."""
    body = re.search(
        rf"^(?:ENTRY )?%{re.escape(computation)} .*?^}}", text, re.MULTILINE | re.DOTALL
    )
    assert body, computation
    sizes: dict[str, int] = {}
    launches = traffic = 0
    for line in body[0].splitlines()[1:-1]:
        parsed = re.match(r"\s*(?:ROOT )?%(\S+) = (.*?) ([\w-]+)\((.*?)\)(,.*|$)", line)
        assert parsed, line
        value, shape, op, operands, rest = parsed.groups()
        if op == "custom-call":  # its last result is workspace, not traffic
            shape = re.sub(r", [us]8\[\d+\]\S*\)$", ")", shape)
        sizes[value] = hlo_bytes(shape)
        if op in ("while", "call"):
            inner = hlo_cost(text, re.findall(r"(?:body|to_apply)=%([^\s,]+)", rest)[0])
            launches, traffic = launches + inner[0], traffic + inner[1]
        elif op not in NO_LAUNCH:
            launches += 1
            traffic += sizes[value] + sum(
                sizes[o] for o in set(re.findall(r"%([^\s,]+)", operands))
            )
    return launches, traffic


def plan(name: str) -> dict[str, Any]:
    where = jax.sharding.make_single_device_sharding(h100.devices()[0])
    function, args = flatten(name)
    lowered = function.lower(
        *(jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=where) for a in args)
    )
    start = time.perf_counter()
    compiled = lowered.compile()
    elapsed = time.perf_counter() - start
    text = compiled.as_text()
    launches, traffic = hlo_cost(text, re.findall(r"^ENTRY %(\S+)", text, re.MULTILINE)[0])
    xla = {
        "launches": launches,
        "traffic_bytes": traffic,
        "scratch_bytes": compiled.memory_analysis().temp_size_in_bytes,
        "compile_ms": round(elapsed * 1e3),
    }
    return beside(xla, lambda: our_plan(name))


def our_plan(name: str) -> dict[str, Any]:
    """minxla's plan, assembled by the ptxas that XLA uses and timed as a whole process."""
    h100.share_ptxas()
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        flags = ["--target", "sm_90", "--emit", "cubin", "--no-cache", "--json"]
        report = minxla("compile", name, "--output", scratch, *flags)
        return {**json.loads(report), "compile_ms": (time.perf_counter() - start) * 1e3}


def run_time(name: str) -> dict[str, Any]:
    function, args = flatten(name)
    args = jax.device_put(args)
    lowered = function.lower(*args)
    start = time.perf_counter()
    compiled = lowered.compile()
    compile_ms = (time.perf_counter() - start) * 1e3
    samples = []
    for _ in range(3 + 11):
        start = time.perf_counter()
        jax.block_until_ready(compiled(*args))
        samples.append((time.perf_counter() - start) * 1e3)
    xla = {"median_ms": statistics.median(samples[3:]), "compile_ms": round(compile_ms)}
    return beside(
        xla, lambda: json.loads(minxla("bench", name, *inputs(name), "--no-cache", "--json"))
    )


def beside(xla: dict[str, Any], ours: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """XLA's figures and, where minxla is installed, ours divided by them (lower is better)."""
    row = {f"xla_{key}": value for key, value in xla.items()}
    if MINXLA:
        report = ours()
        for key, value in xla.items():
            floor = 2**16 if key.endswith("_bytes") else 1e-6  # a few KiB either way is a tie
            row[f"ratio_{key}"] = max(report[key], floor) / max(value, floor)
    return row


def main() -> int:
    measure = {"export": export, "check": check, "plan": plan, "time": run_time}[ARGS.verb]
    names = ARGS.names or list(WORKLOADS)
    rows = []
    for name in names:
        try:
            rows.append(measure(name))
        except RuntimeError as error:
            print(f"{name:16} FAILED {str(error)[:300]}", flush=True)
            continue
        cells = (
            f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in rows[-1].items()
        )
        print(f"{name:16}", *cells, flush=True)
    means = {
        key: round(statistics.geometric_mean(row[key] for row in rows), 3)
        for key in (rows[0] if rows else ())
        if key.startswith("ratio_")
    }
    worst = {f"worst_{key}": round(max(row[key] for row in rows), 3) for key in means}
    print(json.dumps({"passed": len(rows), "of": len(names), **means, **worst}))
    return len(rows) != len(names)


sys.path.insert(0, str(HERE))
WORKLOADS = runpy.run_path(str(ARGS.models))["WORKLOADS"]
sys.exit(main())
