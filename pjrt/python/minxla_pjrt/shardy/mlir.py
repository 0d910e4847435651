"""jaxlib's bindings of MLIR."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

# None of these has type annotations.
ir: Any = import_module("jaxlib.mlir.ir")
passmanager: Any = import_module("jaxlib.mlir.passmanager")
sdy: Any = import_module("jaxlib.mlir.dialects.sdy")
stablehlo: Any = import_module("jaxlib.mlir.dialects.stablehlo")


class Refusal(Exception):
    """Why a program cannot be partitioned, and what to do if that is not the usual."""

    def __init__(self, why: str, fix: str = "") -> None:
        super().__init__(why)
        self.fix = fix


def operations(operation: Any) -> Iterator[Any]:
    """Every operation within one."""
    for region in operation.regions:
        for block in region:
            for inner in list(block):
                yield from operations(inner.operation)
                yield inner.operation
