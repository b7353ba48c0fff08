"""Fresh copies of a network, and running many of them as one."""

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import RLock

import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

_generators_lock = RLock()


def _after_fork() -> None:
    global _generators_lock
    _generators_lock = RLock()  # the thread that held the parent's is gone


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators and turn autocast off, so that the caller's state neither matters nor changes.

    Layers such as dropout draw only from the process's own generators, so threads take turns.
    """
    devices = [device] if device.type == "cuda" else []
    with _generators_lock, torch.random.fork_rng(devices), torch.autocast(device.type, enabled=False):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield


def fresh_network(template: nn.Module, seed: int) -> nn.Module:
    """Return a copy on the CPU whose layers are initialised afresh. Frozen parameters keep their values."""
    with seeded(seed, torch.device("cpu")), torch.no_grad():
        network = copy.deepcopy(template).cpu()
        _reinitialise(network)
        return network


def _reinitialise(network: nn.Module) -> None:
    frozen_values = [(weight, weight.clone()) for weight in network.parameters() if not weight.requires_grad]
    frozen_layers = {inner for layer in _frozen_layers(network) for inner in layer.modules()}

    for layer in reversed(list(network.modules())):  # a parent's own scheme comes last, as in its constructor
        reset = getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
        if reset is not None and layer not in frozen_layers:
            reset()

    for weight, values in frozen_values:  # a layer may be only partly frozen
        weight.copy_(values)


def in_training(network: nn.Module) -> nn.Module:
    """Set training mode, but not in frozen layers, whose running statistics would drift from their weights."""
    network.train()
    for layer in _frozen_layers(network):
        layer.eval()
        for inner in layer.modules():
            if isinstance(inner, nn.RNNBase):  # cuDNN passes gradients back through these only in training mode
                inner.train()
                inner.dropout = 0.0
    return network


def _frozen_layers(network: nn.Module) -> list[nn.Module]:
    """Return the layers that have parameters, none of which is trained."""
    return [layer for layer in network.modules() if _is_frozen(layer)]


def _is_frozen(layer: nn.Module) -> bool:
    parameters = list(layer.parameters())
    return bool(parameters) and not any(parameter.requires_grad for parameter in parameters)


class Vmapped:
    """Networks whose parameters are one batch, run by `vmap`. They share each step's dropout masks."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        self._networks = networks
        parameters, buffers = stack_module_state(list(networks))
        self._stacked = parameters | buffers  # by name, each [members, ...]
        self.parameters = [parameter for parameter in parameters.values() if parameter.requires_grad]
        template = copy.deepcopy(networks[0])  # functional_call does not restore a layer that is registered twice
        self._call = vmap(lambda state, X: functional_call(template, state, (X,)), randomness="same")

    def __call__(self, X: Tensor) -> Tensor:
        """Return the outputs of `X` [members, rows, inputs]."""
        return self._call(self._stacked, X)

    def write_back(self) -> None:
        """Give each network its trained values."""
        with torch.no_grad():
            for member, network in enumerate(self._networks):
                for name, tensor in (*network.named_parameters(), *network.named_buffers()):
                    tensor.copy_(self._stacked[name][member])


class Unbatched:
    """One network, with the interface of `Vmapped`."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self.parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]

    def __call__(self, X: Tensor) -> Tensor:
        return self._network(X[0])[None]

    def write_back(self) -> None:
        """The network is trained in place."""


def can_be_vmapped(network: nn.Module, X: Tensor) -> bool:
    """Try a training step of two copies on `X` [rows, inputs]."""
    try:
        with seeded(0, X.device), torch.enable_grad():
            pair = Vmapped([in_training(copy.deepcopy(network)) for _ in range(2)])
            pair(torch.stack([X, X])).sum().backward()
    except (RuntimeError, TypeError, ValueError):  # such as a branch on a value, or a recurrent layer
        return False
    return True
