"""Exports arrays through DLPack, which jaxlib does only for the platforms that it knows.

NumPy makes the capsule, for an array that has the right address and shape and that it never reads.
So the deleter, which a consumer may call on any thread and at any time, is NumPy's.
"""

import ctypes
import weakref
from typing import Any

import jax
import numpy as np

from . import library

CPU = 1
CUDA = 2

# DLPack's codes for the kinds of NumPy's own types, and for those of `ml_dtypes`.
_KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_NAME_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`, which a capsule's record starts with."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address_in(capsule: Any) -> int:
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    return int((tensor.data or 0) + tensor.byte_offset)


def device_of(device: Any) -> tuple[int, int] | None:
    """What DLPack calls a device of minxla's. No other library can read the simulator's memory."""
    if device.device_kind.startswith("cuda"):
        return CUDA, device.local_hardware_id
    return (CPU, 0) if device.device_kind.startswith("cpu") else None


class _Held:
    """The memory of an array, which stays as it is even if the array is deleted or donated."""

    def __init__(self, array: jax.Array) -> None:
        weakref.finalize(self, library.release, library.hold_next()).atexit = False
        size = array.dtype.itemsize
        strides = [0] * array.ndim
        stride = size
        for axis in reversed(array.format.layout.major_to_minor):
            strides[axis] = stride
            stride *= array.shape[axis]
        self.__array_interface__ = {
            "version": 3,
            "data": (array.unsafe_buffer_pointer(), False),
            "shape": array.shape,
            "strides": tuple(strides),
            "typestr": "<c16" if size == 16 else f"<u{size}",
        }


def export(array: jax.Array, wanted_device: tuple[int, int] | None, copy: bool | None) -> Any:
    """The capsule of `array`. It waits for the value, so a consumer may use it on any stream."""
    code = _NAME_CODES.get(array.dtype.name, _KIND_CODES.get(array.dtype.kind))
    if code is None:
        raise BufferError(f"DLPack has no type like {array.dtype}")
    (device,) = array.devices()
    own_device = device_of(device)
    place = tuple(wanted_device or own_device or (CPU, 0))
    if place == own_device:
        source = jax.numpy.copy(array) if copy else array
        carrier = np.asarray(_Held(source.block_until_ready()))
    elif place == (CPU, 0) and copy is not False:
        size = array.dtype.itemsize
        carrier = np.array(array).view("<c16" if size == 16 else f"<u{size}")
    else:
        raise BufferError(f"an array on {device.device_kind} cannot be shared with device {place}")

    capsule = carrier.__dlpack__()
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id = place
    tensor.type_code = code
    return capsule
