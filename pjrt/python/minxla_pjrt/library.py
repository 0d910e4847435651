"""The plugin's library, and what it exports besides PJRT."""

import ctypes
from pathlib import Path

PATH = Path(__file__).with_name("libminxla_pjrt.so")


class Operand(ctypes.Structure):
    """The memory of a callback's argument or result."""

    _fields_ = (("address", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


Report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t)
Handler = ctypes.CFUNCTYPE(
    ctypes.c_uint32,
    ctypes.c_uint64,
    ctypes.POINTER(Operand),
    ctypes.c_size_t,
    Report,
    ctypes.c_void_p,
)
Partitioner = ctypes.CFUNCTYPE(
    ctypes.c_uint32, ctypes.c_void_p, ctypes.c_size_t, Report, ctypes.c_void_p, ctypes.c_void_p
)
# The number of a callback that does nothing.
NOTHING = 0
# What a handler or a partitioner returns on success.
SUCCESS = 0x600D_CA11

_library = ctypes.CDLL(str(PATH))

has_usable_gpu = _library.MinxlaHasUsableGpu
has_usable_gpu.restype = ctypes.c_bool

set_callback_handler = _library.MinxlaSetCallbackHandler
set_callback_handler.restype = None

set_partitioner = _library.MinxlaSetPartitioner
set_partitioner.restype = None

hold_next = _library.MinxlaHoldNext
hold_next.restype = ctypes.c_void_p

release = _library.MinxlaRelease
release.argtypes = [ctypes.c_void_p]
release.restype = None
