"""Plans the programs of large.py for an H100, with minxla and with XLA. Needs no GPU.

    plan_large.py DIR [NAME...]          minxla beside the figures of large.tsv
    plan_large.py DIR [NAME...] --xla    compiles with XLA too, and updates large.tsv

A launch takes the longest of its arithmetic, its traffic and LAUNCH_SECONDS. That is a lower bound,
and kind to both: it counts no instructions, and takes whole arrays to be read once. XLA cannot
autotune with no card, so its products get the whole of wgmma's rate. minxla's get the rate of the
instruction in their PTX, over the multiprocessors that their grid fills. `library_ms` gives them
wgmma's rate too, as if cuBLAS and cuDNN took them with free epilogues and no copies.
The last line has the geometric means of the ratios, and the worst ones.
The binary is $MINXLA, or minxla on PATH.
"""

import argparse
import csv
import json
import math
import os
import re
import runpy
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"

# JAX reads the variable above when it is imported.
import h100
import jax

HERE = Path(__file__).parent
MINXLA = os.environ.get("MINXLA", "minxla")
PROCESSORS, BYTES_PER_SECOND, LAUNCH_SECONDS = 132, 3.35e12, 2e-6
# Dense 16-bit FLOP/s. Published microbenchmarks put mma.sync at about 63% of wgmma on an H100.
PEAKS = {"wgmma.mma_async": 989e12, "mma.sync": 0.63 * 989e12, "": 67e12}
# Sizes below these count as these, in a ratio.
FLOORS = {"traffic_mb": 1, "scratch_mb": 32}
# Both come from the file of programs.
LARGE: dict[str, Any] = {}
CAUSAL: dict[str, float] = {}
NO_LAUNCH = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "after-all"}


class Launch(NamedTuple):
    name: str
    traffic: float
    flops: float = 0
    peak: float = PEAKS["wgmma.mma_async"]
    blocks: int = PROCESSORS

    def seconds(self) -> float:
        filled = self.blocks / (math.ceil(self.blocks / PROCESSORS) * PROCESSORS)
        memory = self.traffic / BYTES_PER_SECOND / min(1, self.blocks / PROCESSORS)
        return max(self.flops / self.peak / filled, memory, LAUNCH_SECONDS)


def arrays(text: str) -> list[tuple[int, list[int]]]:
    """The bytes of an element and the shape of each array type in either compiler's text."""
    found = re.findall(r"\b(?:pred|bool|b?[fisu](\d+))\[([\d, ]*)\]", text)
    return [
        (int(bits or 8) // 8, [int(it) for it in re.findall(r"\d+", shape)])
        for bits, shape in found
    ]


def size(text: str) -> int:
    return sum(width * math.prod(shape) for width, shape in arrays(text))


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def xla_launches(module: str) -> Iterator[Launch]:
    lines = {
        name: re.findall(r"%(\S+) = (.*?) ([\w-]+)\((.*?)\)(,.*|$)", body, re.MULTILINE)
        for name, body in re.findall(
            r"^(?:ENTRY )?%(\S+) (.*?)^}", module, re.MULTILINE | re.DOTALL
        )
    }

    def walk(computation: str) -> Iterator[Launch]:
        types: dict[str, str] = {}
        for value, ty, op, operands, rest in lines[computation]:
            if op in ("while", "conditional", "call"):
                raise NotImplementedError(op)
            types[value] = ty = re.sub(r", [us]8\[\d+\]\S*\)$", ")", ty)  # workspace is not traffic
            names = re.findall(r"%([^\s,]+)", operands)
            traffic, flops = size(ty) + sum(size(types[it]) for it in set(names)), 0.0
            shapes = [arrays(it)[0][1] for it in (ty, *map(types.get, names)) if it and arrays(it)]
            if summed := re.search(r'lhs_contracting_dim\w*"?[=:][{\[](.*?)[}\]]', rest):
                depth = math.prod(shapes[1][int(it)] for it in re.findall(r"\d+", summed[1]))
                flops = 2 * math.prod(shapes[0]) * depth
            elif labels := re.search(r"dim_labels=\w+_(\w+)->", rest):
                # The positions of the forward pass's output and filter among result and operands.
                if "BackwardFilter" in rest:
                    y, w = 2, 0
                elif "BackwardInput" in rest:
                    y, w = 1, 2
                else:
                    y, w = 0, 2
                flops = 2 * math.prod(shapes[y] + shapes[w]) / shapes[w][labels[1].index("o")]
            elif op == "fusion":
                inner = re.findall(r"calls=%([^\s,]+)", rest)[0]
                flops = sum(it.flops for it in walk(inner))
                if lines[inner][-1][2] in ("scatter", "dynamic-update-slice"):  # in place
                    traffic = 2 * max(traffic - 2 * size(ty), 0)
                elif any(it[2] == "gather" for it in lines[inner]) and size(ty) < 2**20:
                    traffic = 32 * size(ty)  # a sector for each of the few elements that it takes
            if op not in NO_LAUNCH:
                yield Launch(value, traffic, flops)

    return walk(re.findall(r"^ENTRY %(\S+)", module, re.MULTILINE)[0])


def requested(ptx: str) -> float:
    """The most bytes that one thread requests from global memory, or infinity if unknown."""
    total = 0.0
    at_label: dict[str, float] = {}
    previous = ""
    for line in ptx.splitlines():
        branch = re.search(r"\bbra\S* (\$\w+)", line)
        if re.search(r"\bcp\.", line):
            return math.inf
        if label := re.match(r"\s*(\$\w+):", line):
            at_label[label[1]] = total
        elif branch and branch[1] in at_label:
            trips = re.search(r"setp\.lt\S* .*, ([1-9]\d*);", previous)
            if not trips:
                return math.inf
            total += (total - at_label[branch[1]]) * (int(trips[1]) - 1)
        elif access := re.search(r"\b(?:ld|st|red|atom)\.\S*global\S*?(\d+)(x2)?\s", line):
            lanes = re.search(r"\.v(\d)", access[0])
            total += int(lanes[1] if lanes else 1) * int(access[1]) / 8 * (2 if access[2] else 1)
        previous = line
    return total or math.inf


def plan_lines(plan: str) -> Iterator[tuple[int, str]]:
    """Each launch of a plan, with the number of times that it runs."""
    loops: list[tuple[int, int]] = []  # indent and passes
    for line in plan.splitlines():
        indent, line = len(line) - len(line.lstrip()), line.strip()
        loops = [it for it in loops if it[0] < indent]
        if counted := re.match(r"repeat (\d+) times", line):
            loops.append((indent, int(counted[1])))
        elif re.match(r"(while|if|case)\b", line):
            raise NotImplementedError("a loop of unknown length, or a branch")
        elif re.match(r"\w+<.*?>\(", line):
            yield math.prod(passes for _, passes in loops), line


def our_launches(name: str, plan: str, report: dict[str, Any], folder: Path) -> Iterator[Launch]:
    kernels, lines = {it["name"]: it for it in report["kernels"]}, list(plan_lines(plan))
    assert len(lines) == report["launches"], (
        "the plan's text has launches in a form that is not read"
    )
    for passes, line in lines:
        kernel = line.split("<")[0]
        figures, ptx = kernels[kernel], (folder / f"{kernel}.ptx").read_text()
        traffic, flops = figures["traffic_bytes"], 2 * figures["multiply_adds"]
        blocks = math.prod(figures["grid"])
        if kernel.startswith(("sort", "merge")):  # each stage is listed with the operands of all
            traffic = size(line)
        elif kernel.startswith("attention"):
            flops *= CAUSAL.get(name, 1)
        peak = next(rate for instruction, rate in PEAKS.items() if instruction in ptx)
        # A gather or a scatter touches little of its array.
        traffic = min(traffic, requested(ptx) * blocks * math.prod(figures["block"]))
        yield from [Launch(kernel, traffic, flops, peak, blocks)] * passes


def totals(launches: list[Launch], scratch: int, seconds: float) -> dict[str, float]:
    return {
        "launches": len(launches),
        "traffic_mb": round(sum(it.traffic for it in launches) / 1e6),
        "scratch_mb": round(scratch / 1e6),
        "compile_cpu_s": round(seconds, 2),
        "roofline_ms": round(sum(it.seconds() for it in launches) * 1e3, 4),
    }


def lower(name: str, sharding: Any = None) -> Any:
    program = LARGE[name]()
    args = jax.tree.map(
        lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=sharding), program.args
    )
    return jax.jit(program.function, donate_argnums=program.donated, keep_unused=True).lower(*args)


def xla(name: str) -> dict[str, float]:
    lowered = lower(name, jax.sharding.make_single_device_sharding(h100.devices()[0]))
    start = cpu_seconds()
    compiled = lowered.compile()
    seconds = cpu_seconds() - start
    return totals(
        list(xla_launches(compiled.as_text())),
        compiled.memory_analysis().temp_size_in_bytes,
        seconds,
    )


def ours(name: str, folder: Path) -> dict[str, float]:
    def compile_to(form: str, *flags: str) -> str:
        program = str(folder / "program.mlir")
        command = [MINXLA, "compile", program, "--target", "sm_90", "--emit", form, *flags]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "program.mlir").write_text(lower(name).as_text())
    start = cpu_seconds()
    report = json.loads(compile_to("cubin", "--output", str(folder), "--no-cache", "--json"))
    seconds = cpu_seconds() - start
    compile_to("ptx", "--output", str(folder))
    launches = list(our_launches(name, compile_to("plan"), report, folder))
    by_library = [Launch(*it[:3]) if it.name.startswith(("dot", "conv")) else it for it in launches]
    return {
        **totals(launches, report["scratch_bytes"], seconds),
        "library_ms": totals(by_library, 0, 0)["roofline_ms"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("dir", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--xla", action="store_true")
    parser.add_argument(
        "--models", type=Path, default=HERE / "large.py", help="its table is the .tsv beside it"
    )
    args = parser.parse_args()
    sys.path.insert(0, str(HERE))
    models, tsv = runpy.run_path(str(args.models)), args.models.with_suffix(".tsv")
    LARGE.update(models["LARGE"])
    CAUSAL.update(models["CAUSAL"])
    h100.share_ptxas()
    text = tsv.read_text().splitlines() if tsv.exists() else []
    rows = csv.DictReader((it for it in text if not it.startswith("#")), delimiter="\t")
    table = {row.pop("workload"): {key: float(it) for key, it in row.items()} for row in rows}
    ratios: dict[str, list[float]] = {}
    print("Each figure is minxla's/XLA's.")
    for name in args.names or LARGE:
        if args.xla:
            table[name] = xla(name)
            source = f"XLA in JAX {jax.__version__} for an H100, untuned"
            lines = [
                f"# {source}, from `plan_large.py DIR --xla`.",
                "\t".join(["workload", *table[name]]),
            ]
            lines += [
                "\t".join([key, *(f"{it:g}" for it in row.values())]) for key, row in table.items()
            ]
            tsv.write_text("\n".join(lines) + "\n")
        own = ours(name, args.dir / name)
        theirs = {**table[name], "library_ms": table[name]["roofline_ms"]}
        print(
            f"{name:16}", *(f"{key}={it:g}/{theirs[key]:g}" for key, it in own.items()), flush=True
        )
        for key, it in own.items():
            floor = FLOORS.get(key, 0)
            ratios.setdefault(key, []).append(max(it, floor) / max(theirs[key], floor))
    means = {key: round(statistics.geometric_mean(it), 3) for key, it in ratios.items()}
    worst = {
        f"worst_{key}": round(max(ratios[key]), 3)
        for key in ("traffic_mb", "scratch_mb", "roofline_ms")
    }
    print(json.dumps(means | worst))


if __name__ == "__main__":
    main()
