"""The value of the key `net` as a torch.nn.Sequential with dtrain's tensor names.

To add a layer, add a row to LAYERS.
"""

import re

import torch
from torch import nn


class Dense(nn.Linear):
    def forward(self, x):
        return super().forward(x.flatten(1))


class Residual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class AlongChannels(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


def pair(text):
    """(height, width) from "3" or "3x2"."""
    height, _, width = text.partition("x")
    return int(height), int(width or height)


def conv(shape, maps, *, k, stride="1", pad="0", bias="true", dilation="1", groups="1"):
    return nn.Conv2d(shape[0], int(maps), pair(k), pair(stride), pair(pad), pair(dilation), int(groups), bias == "true")


def lrn(shape, size, **options):
    return nn.LocalResponseNorm(int(size), **{name: float(value) for name, value in options.items()})


def pool(module, adaptive):
    def make(shape, size, *, stride=None, pad="0"):
        return adaptive(1) if size == "global" else module(pair(size), pair(stride or size), pair(pad))

    return make


# `name:ARGUMENT,option=VALUE` calls name(shape, "ARGUMENT", option="VALUE"), where `shape` is that of an input row.
# A layer with branches gets its body and its shortcut, as modules, after those. An unknown option is a TypeError.
LAYERS = {
    "dense": lambda shape, width, *, bias="true": Dense(shape.numel(), int(width), bias=bias == "true"),
    "conv": conv,
    "avgpool": pool(nn.AvgPool2d, nn.AdaptiveAvgPool2d),
    "maxpool": pool(nn.MaxPool2d, nn.AdaptiveMaxPool2d),
    "batchnorm": lambda shape: (nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d)(shape[0]),
    "layernorm": lambda shape: AlongChannels(shape[0]),
    "lrn": lrn,
    "scale": lambda shape, factor: Scale(float(factor)),
    "flatten": lambda shape: nn.Flatten(),
    "dropout": lambda shape, rate: nn.Dropout(float(rate)),
    "residual": lambda shape, body, shortcut: Residual(body, shortcut),
    "sigmoid": lambda shape: nn.Sigmoid(),
    "tanh": lambda shape: nn.Tanh(),
    "relu": lambda shape: nn.ReLU(),
    "leakyrelu": lambda shape, slope="0.01": nn.LeakyReLU(float(slope)),
    "gelu": lambda shape: nn.GELU(),
    "silu": lambda shape: nn.SiLU(),
}


# ---- In a sequence every value is [rows][maps][frames][bins], and a flat one has a single bin. ----


def by_frame(x):
    return x.transpose(1, 2).flatten(2)


def as_maps(x, maps):
    return x.unflatten(2, (maps, -1)).transpose(1, 2)


class FrameDense(nn.Linear):
    def forward(self, x):
        return as_maps(super().forward(by_frame(x)), self.out_features)


class Gru(nn.GRU):
    def forward(self, x):
        return as_maps(super().forward(by_frame(x))[0], self.hidden_size)


class Unflatten(nn.Module):
    def __init__(self, maps):
        super().__init__()
        self.maps = maps

    def forward(self, x):
        return as_maps(by_frame(x), self.maps)


def sequence_conv(shape, maps, *, causal=None, **options):
    made = conv(shape, maps, **options)
    if causal is not None:
        past = (made.kernel_size[0] - 1) * made.dilation[0]
        made.padding = (0, made.padding[1])
        made.register_forward_pre_hook(lambda _, inputs: nn.functional.pad(inputs[0], (0, 0, past, 0)))
    return made


def upconv(shape, maps, *, k, stride="1", pad="0", bias="true"):
    return nn.ConvTranspose2d(shape[0], int(maps), pair(k), pair(stride), pair(pad), bias=bias == "true")


SEQUENCE_LAYERS = LAYERS | {
    "dense": lambda shape, width, *, bias="true": FrameDense(shape[0] * shape[2], int(width), bias=bias == "true"),
    "gru": lambda shape, width: Gru(shape[0] * shape[2], int(width), batch_first=True),
    "unflatten": lambda shape, maps: Unflatten(int(maps)),
    "conv": sequence_conv,
    "upconv": upconv,
}


def output_shape(module, shape):
    """Of a row. Found in evaluation mode, which draws nothing and leaves running statistics alone."""
    with torch.no_grad():
        outputs = module.eval()(torch.zeros(1, *shape))
    module.train()
    return outputs.shape[1:]


def _take(tokens, mark):
    return bool(tokens) and tokens[0] == mark and tokens.pop(0)


def _layer(tokens, shape, kinds):
    head, *options = tokens.pop(0).split(",")
    name, *arguments = head.split(":")
    if _take(tokens, "("):
        arguments.append(_sequence(tokens, shape, kinds))
        arguments.append(_sequence(tokens, shape, kinds) if _take(tokens, "|") else nn.Identity())
        assert _take(tokens, ")"), f"{name} is not closed"
    return kinds[name](shape, *arguments, **dict(option.partition("=")[::2] for option in options))


def _sequence(tokens, shape, kinds):
    layers = nn.Sequential()
    while tokens and tokens[0] not in ("|", ")"):
        layers.append(_layer(tokens, shape, kinds))
        shape = output_shape(layers[-1], shape)
    return layers


def build(net, shape, kinds=LAYERS):
    """In float32 and training mode, with PyTorch's initial weights. `shape` is that of an input row."""
    tokens = re.findall(r"[(|)]|[^\s(|)]+", net)
    model = _sequence(tokens, torch.Size(shape), kinds)
    assert not tokens, f"{tokens} is left over"
    return model
