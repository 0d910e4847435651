"""Translates Shardy's shardings into HLO's."""

import math
from typing import Any

import numpy as np

from .mlir import ir, sdy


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
