"""The Python functions that compiled programs call, each by a number."""

import atexit
import ctypes
import itertools
import math
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from . import library

_numbers = itertools.count()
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

    def __call__(self, argument_addresses: Any, result_addresses: Any) -> None:
        # The function may keep its arguments, and their memory is the plugin's.
        arguments = [_at(*pair).copy() for pair in zip(self.parameters, argument_addresses)]
        values = self.function(*arguments)
        if len(values) != len(self.results):
            raise RuntimeError(
                "Mismatched number of outputs from callback. "
                f"Expected: {len(self.results)}, Actual: {len(values)}"
            )
        for position, (value, expected) in enumerate(zip(values, self.results)):
            _at(expected, result_addresses[position])[...] = _checked(value, expected, position)


def _at(aval: Any, address: int) -> Any:
    """The array of this type whose elements are at `address`."""
    size = math.prod(aval.shape) * aval.dtype.itemsize
    memory = (ctypes.c_char * size).from_address(address)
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


def _handle(number: int, arguments: Any, results: Any, report: Any, sink: int) -> int:
    try:
        _by_number[number](arguments, results)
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
