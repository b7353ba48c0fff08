"""Watching the torch operations of a fit, mostly on meta tensors, which have shapes but no data."""

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

META = torch.device("meta")


class Watch(TorchDispatchMode):
    """Notes the tensors that torch operations return, other than views."""

    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if not function.is_view:
            outputs = result if isinstance(result, tuple) else [result]
            self.made += filter(torch.is_tensor, outputs)
        return result

    def stayed_on_meta(self):
        """Say whether nothing but single numbers was made on the host."""
        return all(made.is_meta or made.ndim == 0 for made in self.made)


class Reads(Watch):
    """Counts the values that the host asks for. It answers 0, but says that `all` is true."""

    count = 0
    keeps_tensors = True
    _of_all = None

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is not torch.ops.aten._local_scalar_dense.default or not arguments[0].is_meta:
            result = super().__torch_dispatch__(function, types, arguments, options)
            if function is torch.ops.aten.all.default:
                self._of_all = result
            if not self.keeps_tensors:
                self.made.clear()
            return result
        self.count += 1
        return arguments[0] is self._of_all or torch.zeros((), dtype=arguments[0].dtype).item()


class Memory(TorchDispatchMode):
    """Notes the `peak` of the bytes that new meta tensors hold at one time."""

    def __init__(self):
        super().__init__()
        self.peak = 0
        self._storages = {}

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if not function.is_view and torch.is_tensor(result) and result.is_meta:
            storage = result.untyped_storage()
            self._storages[StorageWeakRef(storage)] = storage.nbytes()
            self._storages = {alive: size for alive, size in self._storages.items() if not alive.expired()}
            self.peak = max(self.peak, sum(self._storages.values()))
        return result
