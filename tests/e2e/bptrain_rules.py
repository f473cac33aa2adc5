"""BPtrain's rules in NumPy and double precision, sharing nothing with dtrain."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from files import read_pfile


class Rand48:
    def __init__(self, seed):
        self.state = (seed & 0xFFFFFFFF) << 16 | 0x330E

    def step(self):
        self.state = (self.state * 0x5DEECE66D + 0xB) % 2**48
        return self.state

    def uniform(self, low, high, *shape):
        return low + np.array([self.step() / 2**48 for _ in range(np.prod(shape))]).reshape(shape) * (high - low)

    def permutation(self, n):
        p = list(range(n))
        for i in range(n - 1):
            j = (self.step() >> 17) % (n - i)
            p[j], p[n - 1 - i] = p[n - 1 - i], p[j]
        return p


def read_wts(path):
    """Weights as [inputs][outputs] and biases as [outputs], alternately."""
    content, at, arrays = Path(path).read_bytes(), 0, []
    while at < len(content):
        _, rows, columns, _, name_bytes = struct.unpack_from("<5i", content, at)
        values = np.frombuffer(content, "<f4", rows * columns, at + 20 + name_bytes).astype(float)
        arrays.append(values if len(arrays) % 2 else values.reshape(columns, rows))
        at += 20 + name_bytes + 4 * values.size
    return arrays


def largest_difference(a, b):
    assert [x.shape for x in a] == [x.shape for x in b]
    return max(np.abs(x - y).max() for x, y in zip(a, b, strict=True))


def cut_chunks(pairs, context, offset, size, noise_estimate, ends_file):
    """Lists of (input, target) rows from (frames, targets) sentences. The last may be empty."""
    chunks, pairs = [[]], list(pairs)
    while pairs:
        frames, targets = pairs.pop(0)
        end = size - len(chunks[-1]) + context - 1
        if len(frames) > end:
            pairs.insert(0, (frames[end:], targets[end:]))
            frames = frames[:end]
        extra = [frames[:6].mean(axis=0)] if noise_estimate else []
        for j in range(len(frames) - context + 1):
            chunks[-1].append((np.concatenate([*frames[j : j + context], *extra]), targets[j + offset]))
        if len(chunks[-1]) == size and (pairs or not ends_file):
            chunks.append([])
    return chunks


@dataclass
class Epoch:
    weights: list
    squared_error: float
    chunk_sizes: list  # in the order of their visits


class Trainer:
    """`Trainer(folder, keys).run()`. Dropout is stated for validation only."""

    def __init__(self, folder, keys):
        self.folder, self.keys, self.variant = Path(folder), keys, str(keys["variant"])
        self.random = Rand48(int(keys.get("init_randem_seed", 0)))
        self.weights = read_wts(self.folder / keys["initwts_file"]) if keys.get("initwts_file") else self.draw()

    def number(self, key, default=0.0):
        return float(self.keys.get(key, default))

    def draw(self):
        sizes, arrays = [int(size) for size in self.keys["layersizes"].split(",")], []
        for inputs, outputs in zip(sizes, sizes[1:], strict=False):
            for part, shape in (("weight", (inputs, outputs)), ("bias", (outputs,))):
                low, high = self.number(f"init_randem_{part}_min", -0.1), self.number(f"init_randem_{part}_max", 0.1)
                arrays.append(self.random.uniform(low, high, *shape))
        return arrays

    def chunks(self, range_key):
        lines = (self.folder / self.keys["norm_file"]).read_text().splitlines()
        mean, scale = np.array([float(line) for line in lines if not line.startswith("vec")]).reshape(2, -1)
        first, last = map(int, self.keys[range_key].split("-"))
        files = [read_pfile(self.folder / self.keys[key]) for key in ("fea_file", "targ_file")]
        frames, targets = (sentences[first : last + 1] for sentences in files)
        frames = [(sentence - mean) * scale for sentence in frames]
        if self.variant == "2019":
            targets = [(t - np.resize(mean, t.shape[1])) * np.resize(scale, t.shape[1]) for t in targets]
        context, offset, size = (int(self.keys[key]) for key in ("fea_context", "targ_offset", "traincache"))
        pairs, ends_file = zip(frames, targets, strict=True), last + 1 == len(files[0])
        return cut_chunks(pairs, context, offset, size, self.variant != "2019", ends_file)

    def forward(self, x, keep_input=1.0, keep_hidden=1.0):
        layers = [x]
        for i in range(0, len(self.weights), 2):
            z = layers[-1] @ self.weights[i] * (keep_hidden if i else keep_input) + self.weights[i + 1]
            if i + 2 == len(self.weights) and self.variant in ("2017", "2019"):
                layers.append(z)
            else:
                layers.append(np.maximum(z, 0) if self.variant == "2017" else 1 / (1 + np.exp(-z)))
        return layers

    def step(self, x, target, deltas):
        momentum = self.number("momentum")
        rate = self.number("lrate") * (1 - momentum if self.variant in ("2016", "2017") else 1)
        layers = self.forward(x)
        miss, power = layers.pop() - target, self.number("shapefactor", 2) if self.variant == "2019" else 2
        error = power * np.sign(miss) * np.abs(np.where(miss == 0, 1, miss)) ** (power - 1) / len(x)
        if self.number("MLflag") == 1:
            error /= power * (np.abs(miss) ** power).mean(axis=0)
        for i in reversed(range(0, len(self.weights), 2)):
            below = layers.pop()
            gradient = below.T @ error / len(x) + self.number("weightcost") * self.weights[i]
            deltas[i] = momentum * deltas[i] - rate * gradient
            deltas[i + 1] = momentum * deltas[i + 1] - rate * error.sum(axis=0) / len(x)
            error = error @ self.weights[i].T * (below > 0 if self.variant == "2017" else below * (1 - below))
        self.weights = [weights + delta for weights, delta in zip(self.weights, deltas, strict=True)]

    def validate(self):
        rows = [row for chunk in self.chunks("cv_sent_range") for row in chunk]
        x, target = map(np.array, zip(*rows, strict=True))
        keep = [1 - self.number("dropoutflag") * self.number(key) for key in ("visible_omit", "hid_omit")]
        return ((self.forward(x, *keep)[-1] - target) ** 2).sum() / len(x)

    def run(self):
        chunks, bunch = self.chunks("train_sent_range"), int(self.keys["bunchsize"])
        chunks = [chunks[i] for i in self.random.permutation(len(chunks))]
        deltas = [0.0] * len(self.weights)
        for chunk in chunks:
            rows = [chunk[s] for s in np.argsort(self.random.permutation(len(chunk)))]
            for first in range(0, len(rows) - bunch + 1, bunch):
                self.step(*map(np.array, zip(*rows[first : first + bunch], strict=True)), deltas)
        return Epoch(self.weights, self.validate(), [len(chunk) for chunk in chunks])
