"""Made-up speech and noise, WAV files, and the features and their inverse, stated independently in NumPy."""

import json

import numpy as np
from scipy.io import wavfile

from files import write_safetensors


def talk(seed, seconds=2.0, rate=16000):
    """Syllables of gliding harmonics between pauses, over a faint floor."""
    random = np.random.default_rng(seed)
    time = np.arange(int(seconds * rate)) / rate
    pitch = random.uniform(100, 220) * (1 + 0.15 * np.sin(2 * np.pi * random.uniform(0.5, 2) * time))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    voice = sum(np.sin(k * phase + random.uniform(0, 6)) * random.uniform(0.3, 1) / k for k in range(1, 15))
    syllables = np.maximum(np.sin(2 * np.pi * random.uniform(2, 4) * time - 1.5), 0)
    return 0.1 * voice * syllables + 3e-4 * random.standard_normal(len(time))


def hiss(seed, seconds=1.0, rate=16000):
    return 0.03 * np.random.default_rng(seed).standard_normal(int(seconds * rate))


def write_wav(path, samples, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(path, rate, np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16))
    return path


def read_wav(path):
    """The samples of a 16-bit file, with full scale at 1."""
    _, samples = wavfile.read(path)
    assert samples.dtype == np.int16
    return samples / 32768


def write_corpus(folder, rate=8000, talks=6, noises=2):
    """Returns the keys that name it."""
    for i in range(talks):
        write_wav(folder / "speech" / f"talk{i}.wav", talk(i, 1.5 + 0.7 * i, rate), rate)
    for i in range(noises):
        write_wav(folder / "noise" / f"hiss{i}.wav", hiss(100 + i, 0.4 + i, rate), rate)
    return {"clean": folder / "speech", "noise": folder / "noise", "rate": rate}


def write_model(path, weight, bias, target="mask", after="", **metadata):
    bins = len(bias)
    described = {
        "format": "dtrain",
        "format_version": 1,
        "net": f"dense:{bins}{after}",
        "input_shape": [bins],
        "layout": "chw",
        "input_kind": "real",
        "input_scale": 1,
        "context": 1,
        "target_offset": 0,
        "edges": "repeat",
        "noise_estimate": False,
        "labels": "values",
        "loss": "mse",
        **({"audio_target": target} if target else {}),
        **metadata,
    }
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in described.items()}
    return write_safetensors(path, {"0.weight": np.float32(weight), "0.bias": np.float32(bias)}, texts)


def spectra(samples, rate):
    hop = rate * 16 // 1000
    frames = np.array([samples[start : start + 2 * hop] for start in range(0, len(samples) - 2 * hop + 1, hop)])
    return np.fft.rfft(32768 * frames * np.hamming(2 * hop))


def log_power(cells):
    return np.log(np.maximum(np.abs(cells) ** 2, np.exp(-50)))


def resynthesise(cells):
    hop = cells.shape[1] - 1
    window = np.hamming(2 * hop)
    samples, weights = np.zeros((2, (len(cells) + 1) * hop))
    for t, frame in enumerate(np.fft.irfft(cells)):
        samples[t * hop : (t + 2) * hop] += frame * window
        weights[t * hop : (t + 2) * hop] += window**2
    return samples / weights / 32768


def snr(clean, test):
    return 10 * np.log10(np.sum(clean**2) / np.sum((test - clean) ** 2))
