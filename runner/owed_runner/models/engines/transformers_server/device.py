"""What depends on the device that the model is on: the memory to spare, and quicker linear layers on a CPU."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil
import torch

_CPU_SHARE, _GPU_SHARE = 0.25, 0.6
"""The share of the free memory that may be taken at once. Other processes need a machine's memory too."""
_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
_USUAL_ROWS = 16


def spare_memory(device: Any) -> int:
    """The bytes that may be taken on a device. One that doesn't report its memory is taken to use the machine's."""
    if report := getattr(torch.get_device_module(device), "mem_get_info", None):
        return int(_GPU_SHARE * report(device)[0])
    free = psutil.virtual_memory().available
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(path.read_text()) - psutil.Process().memory_info().rss)
    return int(_CPU_SHARE * free)


def quicker_linear_layers(model: Any) -> dict[Any, Callable[[Any], Any]]:
    """A `forward` for each of the model's linear layers in float32 on the CPU, if there is memory for their copies.

    These copies of the weights are laid out once for oneDNN, which for a few rows halves the time of a product.
    torch's operators for that are private, so if they are missing, no layer is replaced.
    """
    layers = [
        layer
        for layer in model.modules()
        if type(layer) is torch.nn.Linear
        and "forward" not in vars(layer)
        and type(layer.weight) is torch.nn.Parameter
        and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
    ]
    if not layers or sum(layer.weight.nbytes for layer in layers) > spare_memory(torch.device("cpu")):
        return {}
    try:
        forwards = {layer: _rearranged(layer) for layer in layers}
        forwards[layers[0]](layers[0].weight[:1])
    except (AttributeError, RuntimeError):
        return {}
    return forwards


def _rearranged(layer: Any) -> Callable[[Any], Any]:
    weights = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _USUAL_ROWS)
    return functools.partial(_product, weights, layer.bias)


def _product(weights: Any, bias: Any, inputs: Any) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs, weights, bias, "none", [], "")


@contextlib.contextmanager
def replaced_forwards(forwards: Mapping[Any, Callable[[Any], Any]]) -> Iterator[None]:
    for layer, forward in forwards.items():
        vars(layer)["forward"] = forward
    try:
        yield
    finally:
        for layer in forwards:
            del vars(layer)["forward"]
