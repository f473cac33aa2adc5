"""ResNets under torchvision's names, apart from dtrain's text for them: random state dicts, and their logits."""

import numpy as np


def random_state_dict(blocks, bottleneck=False, maps=64, width=64, groups=1, classes=1000):
    """In forward order, a block's body before its shortcut. `maps` and `width` are those of the first level."""
    random, state = np.random.default_rng(0), {}

    def draw(shape, low, high):
        return random.random(shape, np.float32) * np.float32(high - low) + np.float32(low)

    def add(conv, norm, outputs, inputs, k):
        bound = (3 / (inputs * k * k)) ** 0.5
        state[f"{conv}.weight"] = draw((outputs, inputs, k, k), -bound, bound)
        for part, low in ("weight", 0.5), ("bias", -0.4), ("running_mean", -0.5), ("running_var", 1):
            state[f"{norm}.{part}"] = draw(outputs, low, low + 1)
        state[f"{norm}.num_batches_tracked"] = np.array(7, np.int64)

    add("conv1", "bn1", maps, 3, 7)
    inputs = maps
    for level, count in enumerate(blocks):
        outputs, inner = (4 if bottleneck else 1) * maps << level, width * groups << level
        for block in range(count):
            name = f"layer{level + 1}.{block}"
            plain = [(outputs, inputs, 3), (outputs, outputs, 3)]
            narrow = [(inner, inputs, 1), (inner, inner // groups, 3), (outputs, inner, 1)]
            for number, sizes in enumerate(narrow if bottleneck else plain, 1):
                add(f"{name}.conv{number}", f"{name}.bn{number}", *sizes)
            if inputs != outputs:
                add(f"{name}.downsample.0", f"{name}.downsample.1", outputs, inputs, 1)
            inputs = outputs
    return state | {"fc.weight": draw((classes, inputs), -0.02, 0.02), "fc.bias": draw(classes, -1, 1)}


def logits(state, x):
    """By PyTorch, in evaluation mode."""
    import torch
    from torch.nn import functional

    state = {name: torch.from_numpy(np.array(values)) for name, values in state.items()}

    def unit(x, conv, norm, stride):
        weight = state[f"{conv}.weight"]
        x = functional.conv2d(x, weight, None, stride, weight.shape[2] // 2, 1, x.shape[1] // weight.shape[1])
        return functional.batch_norm(
            x, *(state[f"{norm}.{p}"] for p in ("running_mean", "running_var", "weight", "bias"))
        )

    x = functional.max_pool2d(unit(torch.from_numpy(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for level, block in np.ndindex(4, 40):
        name, stride = f"layer{level + 1}.{block}", 2 if level > 0 and block == 0 else 1
        if f"{name}.conv1.weight" not in state:
            continue
        y = x
        for number, step in enumerate([1, stride, 1] if f"{name}.conv3.weight" in state else [stride, 1], 1):
            y = unit(y if number == 1 else y.relu(), f"{name}.conv{number}", f"{name}.bn{number}", step)
        if f"{name}.downsample.0.weight" in state:
            x = unit(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()
