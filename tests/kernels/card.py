"""A stand-in for a CUDA device. Unlike `meta` tensors, its tensors have values, so a whole fit can run on it.

They lie in host memory, whose storage is marked. They report the device, and are refused where CUDA refuses them.
"""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda", 0)
HOST = torch.device("cpu")
INDEXING = {"__getitem__", "__setitem__", "index_put_"}  # which take indices on the host
UNCHECKED = {"copy_", "view_as", "expand_as", "reshape_as", "__set__", "_has_compatible_shallow_copy_type"}


def is_on_card(tensor):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "is_on_card")


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _marked(result):
    for tensor in _tensors(result):
        if tensor.layout == torch.strided:
            tensor.untyped_storage().is_on_card = True
    return result


def _moved(tensor, device, *args, **kwargs):
    to_card = torch.device(device).type == "cuda"
    if torch.device(device).type == "meta":
        return tensor.to(device)
    kwargs["copy"] = kwargs.get("copy", False) or to_card != is_on_card(tensor)
    result = tensor.to(HOST, *args, **kwargs)
    return _marked(result) if to_card else result


def _check_same_device(name, args, kwargs):
    tensors = _tensors((args, kwargs))
    if name in INDEXING and is_on_card(args[0]):
        tensors = []  # and a value is copied over
    elif name == "__setitem__":
        tensors = _tensors(args[:2])
    on_host = [tensor for tensor in tensors if tensor.ndim and not is_on_card(tensor)]
    if name not in UNCHECKED and on_host and any(is_on_card(tensor) for tensor in tensors):
        raise RuntimeError(f"{name} expected all tensors to be on the same device")


class Card(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        on_card = any(is_on_card(tensor) for tensor in _tensors((args, kwargs)))
        if on_card and name in ("device", "is_cpu", "is_cuda"):
            return {"device": CARD, "is_cpu": False, "is_cuda": True}[name]
        if on_card and name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError("can't convert a cuda:0 tensor to numpy")
            return args[0].detach().clone().numpy()

        if name in ("cpu", "cuda"):
            return _moved(args[0], name)
        if name == "to" and kwargs.get("device") is not None:
            return _moved(*args[:1], kwargs.pop("device"), *args[1:], **kwargs)
        if name == "to" and len(args) > 1 and isinstance(args[1], Tensor):
            return _moved(args[0], CARD if is_on_card(args[1]) else HOST, args[1].dtype)
        if name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device):
            return _moved(*args, **kwargs)
        if name != "_parse_to" and kwargs.get("device") is not None:
            device = kwargs["device"]
            result = function(*args, **kwargs | {"device": HOST})
            return _moved(result, device) if isinstance(result, Tensor) else result

        if name == "new_tensor":
            on_card = is_on_card(args[0])
        else:
            _check_same_device(name, args, kwargs)
        result = function(*args, **kwargs)
        if name in UNCHECKED and isinstance(args[0], Tensor):
            return result
        return _marked(result) if on_card else result


def install(monkeypatch):
    """Make torch report one device, and return the mode in which it can be used."""
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "mem_get_info": (2**34, 2**34)}
    answers |= {"memory_reserved": 0, "memory_allocated": 0, "is_current_stream_capturing": False}
    answers["get_device_properties"] = SimpleNamespace(multi_processor_count=2, shared_memory_per_block_optin=2**16)
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    return Card()
