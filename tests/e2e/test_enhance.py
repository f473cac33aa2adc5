"""dtrain enhance, with models whose weights are set by hand."""

import struct
import sys
import zlib

import numpy as np
import pytest
from scipy.io import wavfile

from files import write_pfile
from speech import hiss, log_power, read_wav, resynthesise, snr, spectra, talk, write_model, write_wav


@pytest.fixture
def clear(tmp_path):
    """A model that lets everything through."""
    return write_model(tmp_path / "clear.safetensors", np.zeros((257, 257)), np.ones(257))


@pytest.mark.parametrize(("rate", "target"), [(8000, "mask"), (16000, "mask"), (16000, "spectrum")])
def test_resynthesis_returns_the_input(dtrain, tmp_path, device, rate, target):
    bins, random = rate * 16 // 1000 + 1, np.random.default_rng(1)
    weights = (np.zeros((bins, bins)), np.ones(bins)) if target == "mask" else (np.eye(bins), np.zeros(bins))
    model = write_model(tmp_path / "model.safetensors", *weights, target)
    hop = bins - 1
    lengths = [
        0,
        1,
        hop,
        2 * hop - 1,
        2 * hop,
        2 * hop + 1,
        *(frames * hop + 3 for frames in range(1022, 1027)),
        2500 * hop,
    ]
    for length in lengths:
        write_wav(tmp_path / "in" / f"{length}.wav", random.uniform(-1, 1, length), rate)
    dtrain("enhance", model, "in", "out", device=device)
    for length in lengths:
        assert np.array_equal(*(read_wav(tmp_path / side / f"{length}.wav") for side in ("in", "out")))


@pytest.mark.parametrize("target", ["mask", "spectrum"])
def test_enhancement_matches_numpy(dtrain, tmp_path, device, target):
    """Over several blocks, with an off-centre window, a noise estimate, and statistics on both sides."""
    random, context, offset, gain = np.random.default_rng(2), 4, 1, 1.2
    mean, scale, centre, inverse = random.uniform([[11], [0.3], [9], [0.5]], [[13], [0.5], [11], [0.8]], (4, 129))
    weight, bias = np.float32(random.normal(0, 0.02, (129, 129 * 5))), np.float32(random.normal(0, 0.1, 129))
    keys = {"context": context, "target_offset": offset, "noise_estimate": True}
    keys |= {"input_mean": list(mean), "input_inverse_std": list(scale)}
    if target == "spectrum":
        keys |= {"target_mean": list(centre), "target_inverse_std": list(inverse), "variance_gain": gain}
    model = write_model(tmp_path / "m.safetensors", weight, bias, target, " sigmoid" * (target == "mask"), **keys)
    noisy = read_wav(write_wav(tmp_path / "in.wav", talk(1, 35, 8000) + hiss(2, 35, 8000), 8000))
    dtrain("enhance", model, "in.wav", "out.wav", device=device)

    cells = spectra(noisy, 8000)
    frames = (log_power(cells) - mean) * scale
    windows = np.clip(np.arange(len(frames))[:, None] + np.arange(context) - offset, 0, len(frames) - 1)
    rows = np.hstack([frames[windows].reshape(len(frames), -1), np.tile(frames[:6].mean(axis=0), (len(frames), 1))])
    outputs = rows @ weight.T + bias
    if target == "mask":
        want = resynthesise(cells / (1 + np.exp(-outputs)))
    else:
        ceiling = np.maximum(centre + outputs / inverse, log_power(cells))
        want = resynthesise(cells / np.abs(cells) * np.exp(np.minimum(centre + gain * outputs / inverse, ceiling) / 2))
    got = read_wav(tmp_path / "out.wav")
    assert len(got) == len(noisy)
    assert np.abs(got[: len(want)] - want)[128:-128].max() <= 1 / 32768


@pytest.mark.parametrize(
    ("rate", "channels", "kind"), [(44100, 2, np.float32), (11025, 1, np.int16), (48000, 3, np.int32)]
)
def test_length_rate_channels_and_type_are_kept(dtrain, tmp_path, clear, rate, channels, kind):
    scale = 1 if kind == np.float32 else np.iinfo(kind).max
    samples = np.stack([talk(c, 1.2345, rate) for c in range(channels)], axis=1).squeeze()
    wavfile.write(tmp_path / "in.wav", rate, (samples * scale).astype(kind))
    dtrain("enhance", clear, "in.wav", "out.wav")
    got_rate, got = wavfile.read(tmp_path / "out.wav")
    assert (got_rate, got.shape, got.dtype) == (rate, samples.shape, kind)
    assert snr(samples, got / scale) > 40


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.wav", "PCM_16"), ("a.wav", "PCM_U8"), ("a.wav", "ULAW"), ("a.flac", "PCM_24")]
)
def test_clipping_never_wraps_around(dtrain, tmp_path, name, subtype):
    soundfile = pytest.importorskip("soundfile")
    louder = write_model(tmp_path / "m.safetensors", np.eye(257), np.full(257, np.log(100)), "spectrum")
    soundfile.write(tmp_path / name, 0.5 * np.sin(np.arange(8000) / 10), 16000, subtype)
    dtrain("enhance", louder, name, f"out-{name}")
    want = np.clip(10 * soundfile.read(tmp_path / name)[0], -1, 1)
    assert soundfile.info(tmp_path / f"out-{name}").subtype == subtype
    assert np.abs(soundfile.read(tmp_path / f"out-{name}")[0] - want)[512:-512].max() < 0.04


def test_digital_silence_stays_silent_and_spares_its_neighbours(dtrain, tmp_path):
    # The mask is 1 where every frame in the window and the noise estimate have sound, and else 0.
    keys = {"context": 5, "target_offset": 2, "noise_estimate": True}
    model = write_model(tmp_path / "m.safetensors", np.full((257, 6 * 257), 1e-3), np.full(257, -4), **keys)
    gated = np.concatenate([np.zeros(4096), hiss(1, 0.512), np.zeros(8192), hiss(2, 0.512), np.zeros(4096)])
    write_wav(tmp_path / "in" / "gated.wav", gated)
    write_wav(tmp_path / "in" / "silent.wav", np.zeros(5000))
    dtrain("enhance", model, "in", "out")
    for name in "gated.wav", "silent.wav":
        assert np.array_equal(read_wav(tmp_path / "out" / name), read_wav(tmp_path / "in" / name))


def test_the_name_chooses_the_format(dtrain, tmp_path, clear):
    write_wav(tmp_path / "in.wav", talk(1))
    for name, magic in ("out.FLAC", b"fLaC"), ("out.ogg", b"OggS"), ("out.sph", b"NIST"), ("out.mp3", b"\xff"):
        dtrain("enhance", clear, "in.wav", name)
        assert (tmp_path / name).read_bytes().startswith(magic)
        assert dtrain("score", "in.wav", name).json()["si_sdr"] > 15
    assert ".wav" in dtrain.refuses("enhance", clear, "in.wav", "out.txt")


@pytest.mark.footprint
def test_memory_does_not_grow_with_the_length(dtrain, tmp_path):
    model = write_model(tmp_path / "m.safetensors", np.zeros((129, 129)), np.ones(129))
    peaks = []
    for minutes in 1, 15:
        write_wav(tmp_path / "in.wav", np.tile(talk(1, 2, 8000), 30 * minutes), 8000)
        # A child's peak starts from its parent's, so a small parent measures it.
        measure = "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1)[2])"
        keys = {
            "plot": "a.png",
            "overwrite": True,
            "device": "cpu",
            "threads": 1,
            "wrapper": [sys.executable, "-c", measure],
        }
        reuse = {"ASAN_OPTIONS": "quarantine_size_mb=0"}  # or a sanitizer holds on to whatever is freed
        peaks.append(int(dtrain("enhance", model, "in.wav", "out.wav", **keys, env=reuse).stdout) / 1024)
    assert peaks[1] - peaks[0] < 8, "14 minutes are 27 MB of samples"


def test_a_folder_keeps_its_tree_and_survives_a_bad_file(dtrain, tmp_path, clear):
    for name in "a.wav", "deep/b.WAV", "c.take1":
        write_wav(tmp_path / "in" / name, talk(1, 0.3))
    (tmp_path / "in" / "notes.txt").write_text("not audio")
    wavfile.write(tmp_path / "in" / "broken.wav", 16000, np.float32([0.1, np.nan]))
    for overwrite in False, True:
        result = dtrain("enhance", clear, "in", "in/out", overwrite=overwrite, expect=2)
        assert "broken.wav" in result.stderr
        assert "1 of 4" in result.messages[0]
        made = sorted(str(path.relative_to(tmp_path / "in/out")) for path in (tmp_path / "in/out").rglob("*.*"))
        assert made == ["a.wav", "c.take1.wav", "deep/b.WAV"]
    assert "overwrite=true" in dtrain.refuses("enhance", clear, "in", "in/out")
    assert "overwrite=true" in dtrain.refuses("enhance", clear, "in/a.wav", "in/a.wav")


def read_png(path):
    content, at, packed = path.read_bytes(), 8, b""
    width, height = struct.unpack_from(">II", content, 16)
    while at < len(content):
        size, name = struct.unpack_from(">I4s", content, at)
        packed += content[at + 8 : at + 8 + size] * (name == b"IDAT")
        at += size + 12
    return np.frombuffer(zlib.decompress(packed), np.uint8).reshape(height, 1 + 3 * width)


def test_the_plot_has_both_spectrograms(dtrain, tmp_path):
    mute = write_model(tmp_path / "m.safetensors", np.zeros((257, 257)), np.zeros(257))
    write_wav(tmp_path / "in.wav", hiss(1, 20))
    dtrain("enhance", mute, "in.wav", "out.wav", plot="a.png")
    # PNG stores differences between neighbours, which an even colour does not have.
    before, after = (np.count_nonzero(half) / half.size for half in np.array_split(read_png(tmp_path / "a.png"), 2))
    assert before > 10 * after


def test_a_model_must_say_what_it_gives(dtrain, tmp_path, clear):
    write_wav(tmp_path / "in.wav", talk(1, 0.3))
    unknown = write_model(tmp_path / "unknown.safetensors", np.zeros((257, 257)), np.ones(257), target=None)
    other = write_model(tmp_path / "other.safetensors", np.zeros((10, 10)), np.ones(10))
    assert "target=mask or target=spectrum" in dtrain.refuses("enhance", unknown, "in.wav", "out.wav")
    assert "not a speech model" in dtrain.refuses("enhance", other, "in.wav", "out.wav")
    assert "gives a mask" in dtrain.refuses("enhance", clear, "in.wav", "out.wav", target="spectrum")
    assert "16000 Hz" in dtrain.refuses("enhance", clear, "in.wav", "out.wav", rate=8000)
    assert not (tmp_path / "out.wav").exists()
    dtrain("enhance", unknown, "in.wav", "out.wav", target="mask")
    assert np.array_equal(read_wav(tmp_path / "out.wav"), read_wav(tmp_path / "in.wav"))


def test_a_model_converted_from_bptrain_enhances(dtrain, tmp_path, test_data):
    folder = test_data / "bptrain"
    shapes = {"variant": 2017, "fea_dim": 129, "fea_context": 7, "targ_offset": 3, "layersizes": "1032,64,48,129"}
    dtrain("convert", folder / "2017.wts", "m.safetensors", **shapes, norm_file=folder / "noisy.norm")
    noisy = read_wav(write_wav(tmp_path / "in.wav", talk(1, 2, 8000) + hiss(1, 2, 8000), 8000))
    assert "target=spectrum" in dtrain.refuses("enhance", "m.safetensors", "in.wav", "out/")
    dtrain("enhance", "m.safetensors", "in.wav", "out/", target="spectrum")

    cells = spectra(noisy, 8000)
    dtrain("predict", "m.safetensors", write_pfile(tmp_path / "in.pfile", [log_power(cells)]), "predicted.npy")
    outputs = np.load(tmp_path / "predicted.npy")
    first = (len(cells) - len(outputs)) // 2
    cells = cells[first : first + len(outputs)]
    want = resynthesise(cells / np.abs(cells) * np.exp(outputs / 2))[128:-128]
    got = read_wav(tmp_path / "out" / "in.wav")[128 * (first + 1) :][: len(want)]
    assert np.abs(want).max() > 10 / 32768
    assert np.abs(got - want).max() <= 1 / 32768


@pytest.mark.parametrize("target", ["mask", "spectrum"])
def test_a_limit_caps_the_attenuation(dtrain, tmp_path, target):
    mute = write_model(tmp_path / "m.safetensors", np.zeros((257, 257)), np.full(257, -30), target)
    noisy = read_wav(write_wav(tmp_path / "in.wav", hiss(1)))
    for limit in 0, 12:
        dtrain("enhance", mute, "in.wav", f"{limit}.wav", limit=limit)
        assert np.abs(read_wav(tmp_path / f"{limit}.wav") - noisy / 10 ** (limit / 20)).max() <= 1 / 32768
    assert "at least 0" in dtrain.refuses("enhance", mute, "in.wav", "out.wav", limit=-12)
