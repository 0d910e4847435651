"""Has Shardy turn a sharded program into the one that each device runs.

`python -m minxla_pjrt.shardy FILE` prints that for the text of a lowered function.
"""

import argparse
import math
import os
import pickle
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

# None of these has type annotations.
ir: Any = import_module("jaxlib.mlir.ir")
passmanager: Any = import_module("jaxlib.mlir.passmanager")
sdy: Any = import_module("jaxlib.mlir.dialects.sdy")
stablehlo: Any = import_module("jaxlib.mlir.dialects.stablehlo")

# Shardy's own way to device code, which is not registered as a pipeline. Padding comes earlier than
# there: a `reduce_scatter` whose operand is padded afterwards is summed twice.
PIPELINE = """builtin.module(
    sdy-propagation-pipeline,
    sdy-inline-meshes,
    sdy-lift-inlined-meshes,
    func.func(sdy-resolve-single-device-sharding),
    func.func(sdy-insert-explicit-reshards{
        enable-full-version=true shardy-generates-device-code=true}),
    sdy-resolve-permutation-factors{partition-count=COUNT},
    canonicalize{enable-patterns={sdy-reshard} region-simplify=disabled},
    func.func(sdy-reshard-to-collectives),
    sdy-pad-for-divisibility,
    canonicalize{enable-patterns={sdy-collective} region-simplify=disabled},
    func.func(sdy-optimize-collectives),
    sdy-convert-global-to-local{partition-count=COUNT enable-rgv3=false})"""

# All that may be left of Shardy's dialect.
HARMLESS = ("sdy.mesh", "sdy.constant")


class Refusal(Exception):
    """Why a program cannot be partitioned."""


def operations(operation: Any) -> Iterator[Any]:
    """Every operation within one."""
    for region in operation.regions:
        for block in region:
            for inner in list(block):
                yield from operations(inner.operation)
                yield inner.operation


def partition(module: Any) -> str:
    if "mhlo.num_partitions" not in module.attributes:
        raise Refusal("it has no `mhlo.num_partitions`, so JAX has not lowered it")
    count = module.attributes["mhlo.num_partitions"].value
    for operation in operations(module):
        if operation.name == "stablehlo.composite":
            decompose(operation)
    passmanager.PassManager.parse("builtin.module(inline)").run(module)
    for operation in operations(module):
        protect(operation)
    try:
        passes = passmanager.PassManager.parse(PIPELINE.replace("COUNT", str(count)))
    except ValueError as error:
        raise Refusal(f"this jaxlib's Shardy is too old, so upgrade JAX\n{error}") from None
    passes.run(module)
    for operation in operations(module):
        if operation.name.startswith("sdy.") and operation.name not in HARMLESS:
            raise Refusal(f"{operation.location}: Shardy has left a {operation.name}")
    annotate(module)
    return str(module.get_asm(enable_debug_info=True))


def decompose(composite: Any) -> None:
    """Shardy does not look into a composite, so it becomes a call."""
    callee = {"callee": composite.attributes["decomposition"]}
    with ir.InsertionPoint(composite), composite.location:
        types = composite.results.types
        call = ir.Operation.create("func.call", types, list(composite.operands), callee)
    for old, new in zip(composite.results, call.results, strict=True):
        old.replace_all_uses_with(new)
    composite.erase()


def protect(operation: Any) -> None:
    """Keeps whole the axes along which Shardy would cut an operation and get another result."""
    attributes = operation.attributes
    count = len(operation.operands) + len(operation.results)
    if operation.name == "stablehlo.rng_bit_generator":
        pin(operation, [[]] * count)
    elif operation.name == "stablehlo.convolution":
        # It is wrong for a gradient's windows, and for groups of features.
        axes = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
        groups = (attributes[f"{kind}_group_count"].value for kind in ("feature", "batch"))
        cut = [
            [axes.input_batch_dimension, axes.input_feature_dimension],
            [axes.kernel_output_feature_dimension, axes.kernel_input_feature_dimension],
            [axes.output_batch_dimension, axes.output_feature_dimension],
        ]
        match [count > 1 for count in groups]:
            case [True, _]:
                cut = [cut[0][:1], [], cut[2][:1]]
            case [_, True]:
                cut = [cut[0][1:], cut[1][1:], []]
        pin(operation, cut)
    elif operation.name == "stablehlo.custom_call":
        if attributes["call_target_name"].value in ("Sharding", "SPMDFullToShardShape"):
            raise Refusal("it is annotated for GSPMD, so leave jax_use_shardy_partitioner on")
        if "sdy.sharding" in attributes:
            # It runs on one device, and Shardy crashes if it scatters a result from there.
            for result in filter(has_axes, operation.results):
                with ir.InsertionPoint.after(operation):
                    held = stablehlo.optimization_barrier([result], loc=operation.location)
                result.replace_all_uses_except(held, held.owner.operation)
                pin(held.owner.operation, [[], []])
        # A print with no sharding is meant for each shard.
        elif operation.results:
            # JAX's rule for linear algebra lets the matrices of a batch be spread.
            marks = attributes.get("mhlo.frontend_attributes")
            batch = int(marks["num_batch_dims"].value) if marks and "num_batch_dims" in marks else 0
            pin(operation, [list(range(batch))] * count)


def has_axes(value: Any) -> bool:
    return bool(getattr(value.type, "rank", 0))


def pin(operation: Any, cut: list[list[int]]) -> None:
    """Lets each operand and then each result be sharded only along its axes in `cut`."""

    mesh = mesh_of(operation)
    if mesh is None:
        return

    def constrained(value: Any, axes: list[int]) -> Any:
        shardings = ["{?}" if axis in axes else "{}" for axis in range(value.type.rank)]
        sharding = ir.Attribute.parse(f"#sdy.sharding<{mesh}, [{', '.join(shardings)}]>")
        return sdy.sharding_constraint(value, sharding, loc=operation.location)

    for at, operand in enumerate(operation.operands):
        if has_axes(operand):
            with ir.InsertionPoint(operation):
                operation.operands[at] = constrained(operand, cut[at])
    for result, axes in zip(operation.results, cut[len(operation.operands) :], strict=True):
        if has_axes(result):
            with ir.InsertionPoint.after(operation):
                pinned = constrained(result, axes)
            result.replace_all_uses_except(pinned, pinned.owner.operation)


def mesh_of(operation: Any) -> str | None:
    """The mesh of the `shard_map` around an operation, or else the first that has axes."""
    while operation.parent:
        operation = operation.parent
        if operation.name == "sdy.manual_computation":
            for name in "in_shardings", "out_shardings":
                for sharding in sdy.TensorShardingPerValueAttr(operation.attributes[name]).shardings:
                    return str(sdy.TensorShardingAttr(sharding).mesh_or_ref).removeprefix("#sdy.")
    for inner in operation.regions[0].blocks[0]:
        if inner.operation.name == "sdy.mesh" and sdy.MeshAttr(inner.attributes["mesh"]).axes:
            return f"@{inner.attributes['sym_name'].value}"
    return None


def annotate(module: Any) -> None:
    """Gives each argument and result its sharding in HLO's text, which is how JAX asks for it."""
    symbols = ir.SymbolTable(module)
    main = symbols["main"]
    for name, types in ("arg_attrs", main.type.inputs), ("res_attrs", main.type.results):
        given = main.attributes.get(name) or [[]] * len(types)
        annotated = [{entry.name: entry.attr for entry in entries} for entries in given]
        for entries in annotated:
            text = hlo_sharding(entries.get("sdy.sharding"), symbols)
            entries["mhlo.sharding"] = ir.StringAttr.get(text)
        main.attributes[name] = ir.ArrayAttr.get([ir.DictAttr.get(it) for it in annotated])


def hlo_sharding(attribute: Any, symbols: Any) -> str:
    if attribute is None:
        return "{replicated}"
    sharding = sdy.TensorShardingAttr(attribute)
    mesh = sharding.mesh_or_ref
    if isinstance(mesh, ir.FlatSymbolRefAttr):
        mesh = symbols[mesh.value].attributes["mesh"]
    mesh = sdy.MeshAttr(mesh)
    sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, mesh.axes)}
    positions = np.arange(math.prod(sizes.values()))

    # Each device's tile, as one number with a digit for each mesh axis that is used.
    tiles = np.zeros_like(positions)
    counts = []
    dimensions = [sdy.DimensionShardingAttr(it).axes for it in sharding.dimension_shardings]
    for axes in [*dimensions, sharding.unreduced_axes]:
        counts.append(1)
        for axis in map(sdy.AxisRefAttr, axes):
            factor = axis.sub_axis_info and sdy.SubAxisInfoAttr(axis.sub_axis_info)
            outer, size = (factor.pre_size, factor.size) if factor else (1, sizes[axis.name])
            span = math.prod(list(sizes.values())[list(sizes).index(axis.name) :])
            tiles = tiles * size + positions // (span // (outer * size)) % size
            counts[-1] *= size
    if math.prod(counts) == 1:
        return "{replicated}"

    order = np.argsort(tiles, kind="stable")
    devices = np.array(mesh.device_ids)[order] if len(mesh.device_ids) else order
    last = {"unreduced": counts.pop(), "replicated": 1}
    last["replicated"] = len(positions) // (math.prod(counts) * last["unreduced"])
    last = {kind: count for kind, count in last.items() if count > 1}
    shape = ",".join(map(str, [*counts, *last.values()]))
    kinds = f" last_tile_dims={{{', '.join(last)}}}" if last else ""
    return f"{{devices=[{shape}]{','.join(map(str, devices))}{kinds}}}"


def answer(program: bytes | str) -> tuple[bool, str]:
    """Whether bytecode or text can be partitioned, and the result or else the reason."""
    try:
        with import_module("jax.interpreters.mlir").make_ir_context() as context:
            if isinstance(program, str):
                module = ir.Module.parse(program)
                # JAX does this as it makes bytecode.
                stablehlo.register_stablehlo_passes()
                passes = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
                passmanager.PassManager.parse(passes).run(module.operation)
            else:
                module = stablehlo.deserialize_portable_artifact(context, program)
            return True, partition(module.operation)
    except (Refusal, ir.MLIRError) as error:
        return False, str(error).removeprefix("Failure while executing pass pipeline:\nerror: ")


def serve() -> None:
    """Answers each pickled program on standard input, as `partitioner` expects."""
    # Whatever else is printed must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
        pickle.dump(answer(pickle.load(sys.stdin.buffer)), answers)
        answers.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    try:
        succeeded, text = answer(parser.parse_args().file.read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        succeeded, text = False, str(error)
    if not succeeded:
        sys.exit(text)
    print(text)


if __name__ == "__main__":
    main()
