"""Small ggml graphs in this process, with the plug-in loaded."""

import ctypes
import functools
import itertools
import re

import numpy as np

from kit.models.llama_models import HOST, PLUGIN
from kit.peers.ggml import TYPES

PLAIN_TYPES = {"float32": 0, "float16": 1, "int32": 26, "bfloat16": 30}


class Library:
    """Calls ggml_NAME. Integers, pointers and arrays all travel in one kind of register."""

    def __init__(self):
        self.library = ctypes.CDLL(str(HOST / "libggml.so"), ctypes.RTLD_GLOBAL)

    def __getattr__(self, name):
        function = self.library[f"ggml_{name}"]
        function.restype = ctypes.c_bool if "supports" in name else ctypes.c_void_p

        def convert(value):
            value = value.ctypes.data if isinstance(value, np.ndarray) else value
            if isinstance(value, float):
                return ctypes.c_float(value)
            return ctypes.c_int64(value) if isinstance(value, int) else value

        return lambda *arguments: function(*map(convert, arguments))


class InitParams(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("memory", ctypes.c_void_p), ("empty", ctypes.c_bool))


ggml = Library()


def cpu():
    return ggml.backend_dev_by_name(b"CPU")


def extra_buffer_types():
    """The list that llama.cpp's loader chooses from."""
    registration = ggml.backend_dev_backend_reg(cpu())
    address = ggml.backend_reg_get_proc_address(registration, b"ggml_backend_dev_get_extra_bufts")
    return ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p)(address)(cpu())


@functools.cache
def our_buffer_type():
    assert ggml.backend_load(bytes(PLUGIN))
    types = itertools.takewhile(bool, extra_buffer_types())
    [ours] = (t for t in types if ctypes.string_at(ggml.backend_buft_name(t)) == b"CPU_LOWGEMM")
    return ours


class Graph:
    """Shapes are in NumPy's order, the reverse of ggml's."""

    def __init__(self):
        self.context = ggml.init(InitParams(1 << 20, None, True))
        self.buffers = []

    def close(self):
        for buffer in self.buffers:
            ggml.backend_buffer_free(buffer)
        ggml.free(self.context)

    def plain_type(self):
        return ggml.backend_cpu_buffer_type()

    def start_backend(self, threads):
        our_buffer_type()
        backend = ggml.backend_dev_init(cpu(), None)
        ggml.backend_cpu_set_n_threads(backend, threads)
        return backend

    def op(self, name, *arguments):
        return getattr(ggml, name)(self.context, *arguments)

    def tensor(self, type_name, shape):
        type_id = (PLAIN_TYPES | TYPES | {"Q8_K": 15, "f8_e4m3": 43})[type_name]
        return self.op("new_tensor", type_id, len(shape), np.array(shape[::-1], np.int64))

    def place(self, tensor, buffer_type, data=None):
        self.buffers.append(ggml.backend_buft_alloc_buffer(buffer_type, ggml.nbytes(tensor)))
        base = ggml.backend_buffer_get_base(self.buffers[-1])
        ggml.backend_tensor_alloc(self.buffers[-1], tensor, base)
        if data is not None:
            ggml.backend_tensor_set(tensor, data, 0, data.nbytes)
        return tensor

    def weights(self, type_name, shape, data=None):
        return self.place(self.tensor(type_name, shape), our_buffer_type(), data)

    def input(self, array):
        """A tensor with the array's values and strides: a view, if the array is one."""
        owner = array if array.base is None else array.base
        whole = self.tensor(owner.dtype.name, (owner.size,))
        self.place(whole, self.plain_type(), owner)
        array = array[(None,) * (4 - array.ndim)]
        offset = array.ctypes.data - owner.ctypes.data
        return self.view("view_4d", whole, *array.shape[::-1], *array.strides[2::-1], offset)

    def view(self, name, *arguments):
        view = self.op(name, *arguments)
        ggml.backend_view_init(view)
        return view

    def read(self, tensor, offset=0, size=None):
        data = np.empty(size or ggml.nbytes(tensor), np.uint8)
        ggml.backend_tensor_get(tensor, data, offset, data.size)
        return data

    def supports(self, node):
        return ggml.backend_dev_supports_op(cpu(), node)

    def compute(self, node, threads=2):
        """The node's rows, computed into memory that starts out as NaN."""
        assert self.supports(node)
        rows = np.full(ggml.nelements(node), np.nan, np.float32).reshape(ggml.nrows(node), -1)
        self.place(node, self.plain_type(), rows)
        self.run(node, threads=threads)
        ggml.backend_tensor_get(node, rows, 0, rows.nbytes)
        return rows

    def build(self, *nodes):
        graph = self.op("new_graph_custom", 512, 0)
        for node in nodes:
            ggml.build_forward_expand(graph, node)
        return graph

    def run(self, *nodes, threads=2):
        backend = self.start_backend(threads)
        status = status_of(ggml.backend_graph_compute(backend, self.build(*nodes)))
        ggml.backend_free(backend)
        assert status == 0


def status_of(result):
    return ctypes.c_int32(result or 0).value


def plans_in(log):
    """What LOWGEMM_LOG=3 prints: for each plan, each step's row and its nodes' operations."""
    return [
        [
            (row, re.findall(r"(\w+)#", nodes))
            for row, nodes in re.findall(r"lowgemm: +\d+ ([\w -]+):(.*)", plan)
        ]
        for plan in log.split("lowgemm: plan of ")[1:]
    ]
