"""Has Shardy turn a sharded program into the one that each device runs."""

import os
import pickle
import re
import sys
from importlib import import_module
from typing import Any

from . import workarounds
from .annotations import annotate
from .mlir import Refusal, ir, operations, passmanager, stablehlo

# Shardy's own way to device code, which is not registered as a pipeline.
PLACING = """
    sdy-propagation-pipeline,
    sdy-inline-meshes,
    sdy-lift-inlined-meshes,
    func.func(sdy-resolve-single-device-sharding),
    func.func(sdy-insert-explicit-reshards{
        enable-full-version=true shardy-generates-device-code=true}),
    sdy-resolve-permutation-factors{partition-count=COUNT},
    canonicalize{enable-patterns={sdy-reshard} region-simplify=disabled},
    func.func(sdy-reshard-to-collectives),
    sdy-pad-for-divisibility"""
OPTIMISING = """
    canonicalize{enable-patterns={sdy-collective} region-simplify=disabled},
    func.func(sdy-optimize-collectives)"""
LOCALISING = "sdy-convert-global-to-local{partition-count=COUNT enable-rgv3=false}"

# All that may be left of Shardy's dialect.
HARMLESS = ("sdy.mesh", "sdy.constant")


def partition(module: Any) -> str:
    if "mhlo.num_partitions" not in module.attributes:
        raise Refusal("it has no `mhlo.num_partitions`, so JAX has not lowered it")
    count = module.attributes["mhlo.num_partitions"].value
    for operation in operations(module):
        if operation.name == "stablehlo.composite":
            workarounds.decompose(operation)
    for operation in operations(module):
        workarounds.protect(operation)

    # Shardy sums a partial result wherever no reduction follows it at once, even if it has only
    # moved that reduction further on, as in `all_reduce(a + b)`. The sum would be taken twice.
    run(PLACING, module, count)
    reductions = workarounds.mark_partial_results(module)
    run(OPTIMISING, module, count)
    workarounds.add_decoys(module, reductions)
    for operation in operations(module):
        if operation.name == "sdy.reduce_scatter":
            workarounds.spell_out_replication(operation)
    run(LOCALISING, module, count)
    workarounds.remove_decoys(module)

    for operation in operations(module):
        if operation.name.startswith("sdy.") and operation.name not in HARMLESS:
            raise Refusal(f"{source(operation.location)}Shardy has left a {operation.name}")
    annotate(module)
    return str(module.get_asm(enable_debug_info=True))


def run(passes: str, module: Any, count: int) -> None:
    try:
        pipeline = f"builtin.module({passes.replace('COUNT', str(count))})"
        manager = passmanager.PassManager.parse(pipeline)
    except ValueError as error:
        raise Refusal(f"this jaxlib's Shardy is too old\n{error}", fix="upgrade JAX") from None
    manager.run(module)


def answer(program: bytes | str) -> tuple[bool, str, str]:
    """Whether bytecode or text can be partitioned, the result or else the reason, and any fix."""
    try:
        with import_module("jax.interpreters.mlir").make_ir_context() as context:
            if isinstance(program, str):
                module = ir.Module.parse(program)
                # JAX does this as it makes bytecode.
                stablehlo.register_stablehlo_passes()
                run("func.func(chlo-legalize-to-stablehlo)", module.operation, 1)
            else:
                module = stablehlo.deserialize_portable_artifact(context, program)
            return True, partition(module.operation), ""
    except Refusal as error:
        return False, str(error), error.fix
    except ir.MLIRError as error:
        lines = [f"{source(it.location)}{it.message}" for it in error.error_diagnostics]
        return False, lines[0] if lines else str(error), ""


def source(location: Any) -> str:
    """The innermost file and line of a location, as the start of a message."""
    found = re.search(r'"([^"]*)":(\d+):\d', str(location))
    return f"{found[1]}:{found[2]}: " if found else ""


def serve() -> None:
    """Answers each pickled program on standard input, as `partitioner` expects."""
    # Whatever else is printed must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while True:
        try:
            program = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(answer(program), answers)
        answers.flush()
