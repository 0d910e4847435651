"""Has Shardy turn a sharded program into the one that each device runs."""

import math
import os
import pickle
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

# None of these has type annotations.
ir: Any = import_module("jaxlib.mlir.ir")
passmanager: Any = import_module("jaxlib.mlir.passmanager")
sdy: Any = import_module("jaxlib.mlir.dialects.sdy")
stablehlo: Any = import_module("jaxlib.mlir.dialects.stablehlo")

# Shardy's own way to device code, which is not registered as a pipeline.
PIPELINE = """builtin.module(
    inline,
    sdy-propagation-pipeline,
    sdy-inline-meshes,
    sdy-lift-inlined-meshes,
    func.func(sdy-resolve-single-device-sharding),
    func.func(sdy-insert-explicit-reshards{
        enable-full-version=true shardy-generates-device-code=true}),
    sdy-resolve-permutation-factors{partition-count=COUNT},
    canonicalize{enable-patterns={sdy-reshard} region-simplify=disabled},
    func.func(sdy-reshard-to-collectives),
    canonicalize{enable-patterns={sdy-collective} region-simplify=disabled},
    func.func(sdy-optimize-collectives),
    sdy-pad-for-divisibility,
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


def partition(program: bytes) -> str:
    module = stablehlo.deserialize_portable_artifact(ir.Context.current, program).operation
    count = ir.IntegerAttr(module.attributes["mhlo.num_partitions"]).value
    for operation in operations(module):
        prepare(operation)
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


def prepare(operation: Any) -> None:
    """Rewrites what Shardy would take for something else."""
    if operation.name == "stablehlo.composite":
        callee = {"callee": operation.attributes["decomposition"]}
        with ir.InsertionPoint(operation), operation.location:
            types = operation.results.types
            call = ir.Operation.create("func.call", types, list(operation.operands), callee)
        for old, new in zip(operation.results, call.results, strict=True):
            old.replace_all_uses_with(new)
        operation.erase()
    elif operation.name == "stablehlo.custom_call":
        if operation.attributes["call_target_name"].value in ("Sharding", "SPMDFullToShardShape"):
            raise Refusal("it is annotated for GSPMD, so leave jax_use_shardy_partitioner on")
        operation.attributes["sdy.sharding_rule"] = whole_operands(operation)


def whole_operands(call: Any) -> Any:
    """The rule by which a custom call gets its arrays whole, but for any axes of a batch.

    With no rule it would get shards, and with JAX's own rule for linear algebra, parts of matrices.
    """
    marks = call.attributes.get("mhlo.frontend_attributes")
    batch = int(marks["num_batch_dims"].value) if marks and "num_batch_dims" in marks else 0
    sizes = call.operands[0].type.shape[:batch] if batch else []

    def mapping(value: Any) -> Any:
        shape = getattr(value.type, "shape", [])
        shared = batch if shape[:batch] == sizes[:batch] else 0
        factors = [*range(shared), *range(len(sizes), len(sizes) + len(shape) - shared)]
        sizes.extend(shape[shared:])
        return sdy.TensorMappingAttr.get([sdy.DimMappingAttr.get([it]) for it in factors])

    operands, results = ([mapping(it) for it in side] for side in (call.operands, call.results))
    whole = list(range(batch, len(sizes)))
    return sdy.OpShardingRuleAttr.get(
        sizes, operands, results, need_replication_factors=whole, is_custom=True
    )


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


def serve() -> None:
    """Answers each pickled program on standard input, as `partitioner` expects."""
    # Whatever else is printed must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    make_context = import_module("jax.interpreters.mlir").make_ir_context
    while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined]
        program = pickle.load(sys.stdin.buffer)
        try:
            with make_context():
                answer = True, partition(program)
        except (Refusal, ir.MLIRError) as error:
            text = str(error).removeprefix("Failure while executing pass pipeline:\nerror: ")
            answer = False, text
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
