"""Keeps from Shardy what it would partition wrongly, or crash on."""

from typing import Any

from .mlir import Refusal, ir, operations, sdy, stablehlo

REDUCTIONS = ("sdy.all_reduce", "sdy.reduce_scatter")
# The location of a reduction that is there only for Shardy's last pass to see.
DECOY = "minxla.decoy"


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
    match operation.name:
        case "stablehlo.rng_bit_generator":
            pin_alike(operation, [])
        case "stablehlo.convolution":
            protect_convolution(operation)
        case "stablehlo.slice" | "stablehlo.pad" | "stablehlo.concatenate":
            protect_short_axes(operation)
        case "stablehlo.custom_call":
            protect_custom_call(operation)


def protect_convolution(convolution: Any) -> None:
    """Shardy is wrong for a gradient's windows, and for groups of features."""
    attributes = convolution.attributes
    axes = stablehlo.ConvDimensionNumbers(attributes["dimension_numbers"])
    if attributes["feature_group_count"].value > 1:
        cut = [[axes.input_batch_dimension], [], [axes.output_batch_dimension]]
    elif attributes["batch_group_count"].value > 1:
        cut = [[axes.input_feature_dimension], [axes.kernel_input_feature_dimension], []]
    else:
        cut = [
            [axes.input_batch_dimension, axes.input_feature_dimension],
            [axes.kernel_output_feature_dimension, axes.kernel_input_feature_dimension],
            [axes.output_batch_dimension, axes.output_feature_dimension],
        ]
    pin(convolution, cut)


def protect_short_axes(operation: Any) -> None:
    """Shardy loses track of which device has an only element, and fails on none or on gaps."""
    shapes = [value.type.shape for value in (*operation.operands, *operation.results)]
    gaps = operation.attributes.get("interior_padding") or [0] * len(shapes[0])
    lengths = zip(*filter(None, shapes), strict=True)
    are_safe = [not gap and (min(it) > 1 or len(set(it)) == 1) for gap, it in zip(gaps, lengths)]
    if not all(are_safe):
        pin_alike(operation, [axis for axis, is_safe in enumerate(are_safe) if is_safe])


def protect_custom_call(call: Any) -> None:
    attributes = call.attributes
    if attributes["call_target_name"].value in ("Sharding", "SPMDFullToShardShape"):
        raise Refusal("it is annotated for GSPMD", fix="leave jax_use_shardy_partitioner on")
    # One with a sharding has its device, and one with no result is within `shard_map`.
    if call.results and "sdy.sharding" not in attributes:
        # JAX's rule for linear algebra lets the matrices of a batch be spread.
        marks = attributes.get("mhlo.frontend_attributes")
        batch = int(marks["num_batch_dims"].value) if marks and "num_batch_dims" in marks else 0
        pin_alike(call, list(range(batch)))


def pin_alike(operation: Any, cut: list[int]) -> None:
    pin(operation, [cut] * (len(operation.operands) + len(operation.results)))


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
                per_value = sdy.TensorShardingPerValueAttr(operation.attributes[name])
                for sharding in per_value.shardings:
                    return name_of_mesh(sharding)
    for inner in operation.regions[0].blocks[0]:
        if inner.operation.name == "sdy.mesh" and sdy.MeshAttr(inner.attributes["mesh"]).axes:
            return f"@{inner.attributes['sym_name'].value}"
    return None


def name_of_mesh(sharding: Any) -> str:
    return str(sdy.TensorShardingAttr(sharding).mesh_or_ref).removeprefix("#sdy.")


def mark_partial_results(module: Any) -> list[dict[str, Any]]:
    """The attributes of each `all_reduce`, whose number goes on what computes its operand."""
    reductions: list[dict[str, Any]] = []
    for operation in operations(module):
        if operation.name == "sdy.all_reduce":
            partial = operation.operands[0]
            if isinstance(partial, ir.OpResult):
                number = ir.IntegerAttr.get(ir.IndexType.get(), len(reductions))
                partial.owner.attributes[f"minxla.partial{partial.result_number}"] = number
                reductions.append(
                    {name: operation.attributes[name] for name in operation.attributes}
                )
    return reductions


def add_decoys(module: Any, reductions: list[dict[str, Any]]) -> None:
    """Gives each partial result its reduction again, if that has moved."""
    for operation in operations(module):
        for partial in operation.results:
            mark = f"minxla.partial{partial.result_number}"
            if mark not in operation.attributes:
                continue
            attributes = reductions[operation.attributes[mark].value]
            del operation.attributes[mark]
            if not any(use.owner.operation.name in REDUCTIONS for use in partial.uses):
                with ir.InsertionPoint.after(operation), ir.Location.name(DECOY):
                    decoy = ir.Operation.create(
                        "sdy.all_reduce", [partial.type], [partial], attributes
                    )
                partial.replace_all_uses_except(decoy.result, decoy)


def remove_decoys(module: Any) -> None:
    decoy = ir.Location.name(DECOY)
    for operation in operations(module):
        if operation.name == "stablehlo.all_reduce" and operation.location == decoy:
            operation.result.replace_all_uses_with(operation.operands[0])
            operation.erase()


def spell_out_replication(scatter: Any) -> None:
    """Shardy crashes on a `reduce_scatter` whose operand has no sharding."""
    operand = scatter.operands[0]
    if not isinstance(operand, ir.OpResult):
        return
    attributes = operand.owner.attributes
    if any(name in attributes for name in ("sdy.sharding", "out_sharding", "out_shardings")):
        return
    mesh = name_of_mesh(scatter.attributes["out_sharding"])
    ranks = (getattr(result.type, "rank", 0) for result in operand.owner.results)
    each = ", ".join(f"<{mesh}, [{', '.join(['{}'] * rank)}]>" for rank in ranks)
    attributes["sdy.sharding"] = ir.Attribute.parse(f"#sdy.sharding_per_value<[{each}]>")
