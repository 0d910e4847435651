"""The Python functions that compiled programs call, each by a number."""

import atexit
import ctypes
import itertools
import secrets
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from . import library

# A program that another process has lowered should find none of these.
_numbers = itertools.count(1 + secrets.randbits(62))
_by_number: "weakref.WeakValueDictionary[int, Callback]" = weakref.WeakValueDictionary()


class Callback:
    """A function and the types of its operands. Each executable that calls it keeps it alive."""

    def __init__(
        self, function: Callable[..., Any], parameters: Sequence[Any], results: Sequence[Any]
    ) -> None:
        self.function = function
        self.parameters = parameters
        self.results = results
        self.number = next(_numbers)
        _by_number[self.number] = self

    def __call__(self, operands: Sequence[library.Operand]) -> None:
        avals = [*self.parameters, *self.results]
        arrays = [_view(aval, operand) for aval, operand in zip(avals, operands, strict=True)]
        # The function may keep its arguments, and their memory is the plugin's.
        values = self.function(*(array.copy() for array in arrays[: len(self.parameters)]))
        if len(values) != len(self.results):
            raise RuntimeError(
                "Mismatched number of outputs from callback. "
                f"Expected: {len(self.results)}, Actual: {len(values)}"
            )
        for position, result in enumerate(arrays[len(self.parameters) :]):
            result[...] = _checked(values[position], result, position)


def _view(aval: Any, operand: library.Operand) -> Any:
    memory = (ctypes.c_char * operand.bytes).from_address(operand.address)
    return np.ndarray(aval.shape, aval.dtype, memory)


def _checked(value: Any, expected: Any, position: int) -> Any:
    """A result as an array. The messages are those that JAX has for its own platforms."""
    array = np.asarray(value)
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.shape != expected.shape:
        aspect, wanted, actual = "shape", expected.shape, array.shape
    elif expected.dtype not in (array.dtype, dtype):
        aspect, wanted, actual = "dtype", expected.dtype, dtype
    else:
        return array
    raise RuntimeError(
        f"Incorrect output {aspect} for return value #{position}: "
        f"Expected: {wanted}, Actual: {actual}"
    )


def _handle(number: int, operands: Any, count: int, report: Any, sink: int) -> int:
    try:
        if number in _by_number:
            _by_number[number](operands[:count])
        elif number != library.NOTHING:
            raise LookupError("it is a function of another process")
    except BaseException as error:  # noqa: BLE001 (none can pass through the plugin)
        summary = traceback.format_exception_only(error)[0].splitlines()[0]
        message = f"{summary}\n{traceback.format_exc()}".encode(errors="replace")
        report(sink, message, len(message))
        return 0
    return library.SUCCESS


_HANDLER = library.Handler(_handle)


def start() -> None:
    """Answer the plugin's calls, for as long as Python is whole."""
    library.set_callback_handler(_HANDLER)
    atexit.register(library.set_callback_handler, None)
