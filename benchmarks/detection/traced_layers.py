"""The distinct Conv2d layers of torchvision's models, as a table for layers.yaml."""

from random import Random
from typing import Any

import torch
import torchvision

_COLUMNS = "[N, C, O, L, K, stride, padding, dilation, groups, bias]"
# From serving one request to training on one large accelerator.
_CLASSIFIER_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
# Segmentation and detection take large images, of which few fit in memory.
_DENSE_BATCHES = (1, 2, 4, 8, 16)

# One model of each design, with the image size that its published weights are used at.
_CLASSIFIERS = {
    "alexnet": 224,
    "vgg16": 224,
    "googlenet": 224,
    "inception_v3": 299,
    "resnet18": 224,
    "resnet50": 224,
    "resnext50_32x4d": 224,
    "wide_resnet50_2": 224,
    "densenet121": 224,
    "squeezenet1_1": 224,
    "shufflenet_v2_x1_0": 224,
    "mobilenet_v2": 224,
    "mobilenet_v3_large": 224,
    "mnasnet1_0": 224,
    "efficientnet_b0": 224,
    "efficientnet_b3": 300,
    "efficientnet_v2_s": 384,
    "convnext_tiny": 224,
    "vit_b_16": 224,
    "swin_t": 224,
}
_DENSE_MODELS = {
    "deeplabv3_resnet50": (520, 520),
    "lraspp_mobilenet_v3_large": (520, 520),
    "retinanet_resnet50_fpn": (800, 1088),
    "ssd300_vgg16": (300, 300),
}


def conv2d_table() -> str:
    rows: dict[str, str] = {}
    rng = Random(0)
    for name in (*_CLASSIFIERS, *_DENSE_MODELS):
        batches = _CLASSIFIER_BATCHES if name in _CLASSIFIERS else _DENSE_BATCHES
        for number, layer in enumerate(_traced(name)):
            rows.setdefault(layer, f"    {name} {number}: [{rng.choice(batches)}, {layer}]\n")
    return f"conv2d:\n  columns: {_COLUMNS}\n  layers:\n" + "".join(rows.values())


def _traced(name: str) -> list[str]:
    """A row, without the batch size, for each Conv2d that the model runs."""
    seen: list[str] = []
    # The meta device works out shapes and no values.
    with torch.device("meta"):
        model, size = _model(name)
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d):
                module.register_forward_hook(lambda conv, x, _: seen.append(_row(conv, x[0])))
        model.eval()(torch.empty(1, 3, *size))
    return seen


def _model(name: str) -> tuple[Any, tuple[int, int]]:
    if name in _CLASSIFIERS:
        side = _CLASSIFIERS[name]
        # These two warn unless they are told whether to initialise their weights.
        options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        return torchvision.models.get_model(name, weights=None, **options), (side, side)
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None)
    # What a detector does after its backbone depends on values, which the meta device lacks.
    is_detector = hasattr(model, "anchor_generator")
    return model.backbone if is_detector else model, _DENSE_MODELS[name]


def _row(conv: Any, x: Any) -> str:
    pairs = (x.shape[2:], conv.kernel_size, conv.stride, conv.padding, conv.dilation)
    per_axis = [height if height == width else [height, width] for height, width in pairs]
    has_bias = "false" if conv.bias is None else "true"
    values = [conv.in_channels, conv.out_channels, *per_axis, conv.groups, has_bias]
    return ", ".join(map(str, values))
