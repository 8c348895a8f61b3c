"""The nodes of llama.cpp's compute graph, as its evaluation callback sees them."""

import ctypes
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

F32 = 0
COMPUTE = 16
"""A node without this flag is passed over."""


class Tensor(ctypes.Structure):
    """The leading fields of `ggml_tensor`, in the release of llama-cpp-python that we pin."""

    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    @property
    def name(self) -> str:
        name: bytes = _get_name(self.address)
        return name.decode(errors="replace")

    @property
    def operation(self) -> str:
        name: bytes = _op_desc(self.address)
        return name.decode()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in NumPy's order, which is the reverse of ggml's."""
        return tuple(reversed(self.ne))

    @property
    def sources(self) -> list["Tensor"]:
        return [source.contents for source in self.src if source]

    @property
    def is_plain(self) -> bool:
        """Whether it is contiguous fp32, as `read` and `write` need."""
        return bool(self.type == F32 and _is_contiguous(self.address))

    def read(self) -> NDArray[np.float32]:
        values = np.empty(self.shape, np.float32)
        _get(self.address, values.ctypes.data, 0, values.nbytes)
        return values

    def write(self, values: NDArray[np.float32]) -> None:
        values = np.ascontiguousarray(values, np.float32).reshape(self.shape)
        _set(self.address, values.ctypes.data, 0, values.nbytes)

    def rows(self, start: int, end: int) -> NDArray[np.float32]:
        """Returns some rows of a matrix of weights, in any quantization."""
        from gguf import GGMLQuantizationType, dequantize  # slow to import

        packed = np.empty((end - start, self.nb[1]), np.uint8)
        _get(self.address, packed.ctypes.data, start * self.nb[1], packed.nbytes)
        return dequantize(packed, GGMLQuantizationType(self.type))


Tensor._fields_ = [
    ("type", ctypes.c_int),
    ("buffer", ctypes.c_void_p),
    ("ne", ctypes.c_int64 * 4),
    ("nb", ctypes.c_size_t * 4),
    ("op", ctypes.c_int),
    ("op_params", ctypes.c_int32 * 16),
    ("flags", ctypes.c_int32),
    ("src", ctypes.POINTER(Tensor) * 10),
]


def _function(name: str, result: Any, *arguments: Any) -> Any:
    prototype = ctypes.CFUNCTYPE(result, ctypes.c_void_p, *arguments)
    return prototype((f"ggml_{name}", llama_cpp.llama_cpp._lib))


_get_name = _function("get_name", ctypes.c_char_p)
_op_desc = _function("op_desc", ctypes.c_char_p)
_is_contiguous = _function("is_contiguous", ctypes.c_bool)
_get = _function("backend_tensor_get", None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
_set = _function("backend_tensor_set", None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
