"""Emulated device arrays. Where CuPy 14 differs from NumPy, they reproduce its behavior or reject the call."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.emulator.runtime import Memory, event_log, get_current_stream

recorded_calls = set()
"""The name and keywords of every emulated call, which are later looked up in the real CuPy."""

_REJECTED_FUNCTIONS = {
    "einsum": "it copies, transposes and launches many small products",
    "bincount": "it synchronizes twice, and allocates gigabytes of temporary memory",
    "partition": "it often sorts the whole array",
    "argpartition": "it often sorts the whole array",
    "median": "it sorts the whole array",
}
_ORDER_PRESERVING_FUNCTIONS = {"astype", "asarray", "zeros_like", "ones_like", "full_like"}
"""All other functions return C-ordered arrays for any input, whereas NumPy's preserve the inputs' order."""
_SYNCHRONIZING_FUNCTIONS = {"item", "tolist", "nonzero", "flatnonzero", "argwhere", "unique"}
_IN_PLACE_FUNCTIONS = {"setitem", "fill", "in_place"}
_UFUNC_KEYWORDS = {"out", "dtype", "casting"}


def _iter_arrays(value):
    if isinstance(value, ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_arrays(item)


def unwrap_arrays(value):
    if isinstance(value, ndarray):
        return value._array
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap_arrays, value))
    return value


def _get_base_array(array):
    return array.base if isinstance(array.base, np.ndarray) else array


def _validate_call(name, function, args, options):
    if name in _REJECTED_FUNCTIONS:
        raise TypeError(f"{name} is rejected: in CuPy {_REJECTED_FUNCTIONS[name]}")
    if name in ("var", "std") and "dtype" in options:
        raise TypeError(f"CuPy's {name} computes the mean in the input's dtype, whatever `dtype` is; call astype first")
    has_list = any(isinstance(arg, list) for arg in args)
    if isinstance(function, np.ufunc) and (options.keys() - _UFUNC_KEYWORDS or has_list):
        raise TypeError(f"CuPy's {name} accepts no lists, and only the keywords {_UFUNC_KEYWORDS}")
    if name in ("sort", "argsort") and options.get("kind") not in (None, "stable"):
        raise ValueError(f"kind={options['kind']!r}, but CuPy only has a stable sort")
    if name == "setitem":
        indices = [index._array for index in _iter_arrays(args[1]) if index.dtype != bool]
        if len(indices) == 1 and len(np.unique(indices[0])) < indices[0].size:
            raise IndexError("an index is repeated in an assignment; on a GPU, the stored value is undefined")


def wrap_function(function, name, recorded_name=None):
    """Return `function` for device arrays. A call counts as one launch unless it only returns views of arguments."""

    def call(*args, **options):
        if recorded_name:
            recorded_calls.add((recorded_name, *sorted(options)))
        _validate_call(name, function, args, options)

        operands = list(_iter_arrays([args, list(options.values())]))
        with np.errstate(all="ignore"):
            result = function(*unwrap_arrays(args), **{key: unwrap_arrays(value) for key, value in options.items()})
        target = args[0] if name in _IN_PLACE_FUNCTIONS else options.get("out")
        is_launch = target is not None

        def wrap_result(value):
            nonlocal is_launch
            if isinstance(value, tuple | list):
                return tuple(map(wrap_result, value))
            if not isinstance(value, np.ndarray | np.generic):
                return value
            value = np.asarray(value)
            for operand in operands:
                if _get_base_array(operand._array) is _get_base_array(value):
                    return ndarray(value, operand._memory)
            is_launch = True
            keeps_order = name in _ORDER_PRESERVING_FUNCTIONS or name.startswith("linalg.") or "order" in options
            return ndarray(value if keeps_order else np.asarray(value, order="C"))

        if name != "tolist":
            result = wrap_result(result)

        has_mask_index = name in ("getitem", "setitem") and any(index.dtype == bool for index in _iter_arrays(args[1]))
        if is_launch or name in _SYNCHRONIZING_FUNCTIONS:
            for array in operands:
                array._memory.check_access()
        if is_launch:
            event_log.launches.append(name)
        if target is not None:
            target._memory.record_write()
        if has_mask_index or name in _SYNCHRONIZING_FUNCTIONS:
            get_current_stream().synchronize(8)
        return args[0] if name == "in_place" else result

    return call


class ndarray:
    """A device array. It cannot be converted implicitly to a NumPy array, or be combined with one."""

    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, array, memory=None):
        self._array = array
        self._memory = memory or Memory()

    def __array__(self, *args, **options):
        raise TypeError("a device array was converted to NumPy implicitly")

    def __reduce_ex__(self, protocol):
        raise TypeError("a device array was pickled: unpickling would need a GPU, and would use the current device")

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "data":
            return SimpleNamespace(ptr=self._array.ctypes.data)
        if name == "device":
            return SimpleNamespace(id=self._memory.device_index)
        value = getattr(self._array, name)
        if callable(value):
            method = wrap_function(getattr(np.ndarray, name), name, f"ndarray.{name}")
            return lambda *args, **options: method(self, *args, **options)
        return ndarray(value, self._memory) if isinstance(value, np.ndarray) else value

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return _getitem(self, key if any(part is ... for part in key) else (*key, ...))  # a 0-d result is a view too

    def get(self):
        self._memory.check_access()
        if self.size:
            get_current_stream().synchronize(self._array.nbytes)
        return self._array.copy()

    def set(self, host):
        if (host.shape, host.dtype) != (self.shape, self.dtype) or not self.flags.c_contiguous:
            raise ValueError("`set` needs a contiguous array with the shape and dtype of `host`")
        event_log.uploads.append(host.nbytes)
        self._array[...] = host

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())


_getitem = wrap_function(np.ndarray.__getitem__, "getitem")
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "lshift", "rshift"):
    setattr(ndarray, f"__{_name}__", wrap_function(getattr(np.ndarray, f"__{_name}__"), _name))
    setattr(ndarray, f"__r{_name}__", wrap_function(getattr(np.ndarray, f"__r{_name}__"), _name))
    if _name != "matmul":  # CuPy's `@=` allocates a new array
        setattr(ndarray, f"__i{_name}__", wrap_function(getattr(operator, f"i{_name}"), "in_place"))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "abs", "invert", "setitem"):
    setattr(ndarray, f"__{_name}__", wrap_function(getattr(np.ndarray, f"__{_name}__"), _name))
