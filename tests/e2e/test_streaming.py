"""Sequence models in enhance, and streams: the pipe, libdtrain and ONNX Runtime all give the file's result."""

import os
import select
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import wavfile

from files import read_metadata, read_safetensors, write_safetensors
from launcher import PROGRAM, ROOT, TIMEOUT, Dtrain, command_line
from models import predict
from speech import hiss, log_power, read_wav, resynthesise, spectra, talk, write_corpus, write_model, write_wav

HOP = 256
SMALL_NET = "conv:2,k=3x3,stride=1x8,dilation=2x1,causal tanh gru:8 dense:257 sigmoid"
NETS = {"unet": None, "small": SMALL_NET, "ahead": SMALL_NET.replace("dilation=2x1,causal", "pad=1x0")}


def noisy(seconds, seed=1):
    """On the 16-bit grid."""
    return np.rint((talk(seed, seconds) + hiss(seed, seconds)) * 32768) / 32768


NOISY = np.concatenate([np.zeros(900), noisy(0.7), np.zeros(1500), noisy(0.5, 2)])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The recipe's U-Net and smaller nets, with random weights, and a window that looks ahead."""
    folder, random = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    dtrain, paths = Dtrain(folder), {}
    keys = {"frames": 4, "bunch": 32, "epochs": 1, "mixtures": 1, "augment": False, "device": "cpu", "threads": 1}
    keys |= write_corpus(folder, 16000, talks=1, noises=1)
    for name, net in NETS.items():
        dtrain(ROOT / "examples/speech-realtime.ini", net=net, out=name, **keys)
        path = paths[name] = folder / name / "model.safetensors"
        tensors = read_safetensors(path)
        for key, values in tensors.items():
            if values.ndim > 1:
                tensors[key] = np.float32(random.normal(0, (1.5 / values[0].size) ** 0.5, values.shape))
        write_safetensors(path, tensors, read_metadata(path))
    dtrain.close()
    window = {"context": 4, "target_offset": 1, "noise_estimate": True, "input_mean": [14] * 257}
    window |= {"input_inverse_std": [0.5] * 257, "after": " sigmoid"}
    weight = random.normal(0, 0.03, (257, 5 * 257))
    return paths | {"window": write_model(folder / "window.safetensors", weight, np.zeros(257), **window)}


def by_file(dtrain, model, samples, **keys):
    wavfile.write(dtrain.folder / "in.wav", 16000, np.float32(samples))
    dtrain("enhance", model, "in.wav", "out.wav", overwrite=True, **{"device": "cpu", "threads": 1, **keys})
    return pytest.importorskip("soundfile").read(dtrain.folder / "out.wav")[0]


def raw(samples):
    return (samples * 32768).astype("<i2").tobytes()


def through_pipe(dtrain, model, content, **keys):
    (dtrain.folder / "in.raw").write_bytes(content)
    with open(dtrain.folder / "in.raw", "rb") as source, open(dtrain.folder / "out.raw", "wb") as sink:
        result = dtrain.spawn(command_line("enhance", model, "-", "-", **keys), stdin=source, stdout=sink).finish()
    return result, np.fromfile(dtrain.folder / "out.raw", "<i2") / 32768


def by_pipe(dtrain, model, samples, **keys):
    result, output = through_pipe(dtrain, model, raw(samples), **keys)
    assert (result.returncode, result.stderr) == (0, "")
    return output


def run_library(dtrain, model, samples, blocks, limit="inf"):
    np.float32(samples).tofile(dtrain.folder / "in.f32")
    return dtrain.spawn([PROGRAM.with_name("library_stream"), model, "in.f32", "out.f32", limit, *blocks]).finish()


def by_library(dtrain, model, samples, blocks, delay=2 * HOP - 1, **keys):
    result = run_library(dtrain, model, samples, blocks, **keys)
    assert (result.returncode, result.stderr, result.stdout) == (0, "", f"16000 {delay}\n")
    outputs = np.fromfile(dtrain.folder / "out.f32", np.float32).reshape(len(blocks), -1)
    assert not outputs[:, :delay].any()
    assert_array_equal(outputs, len(blocks) * [outputs[0]])
    return outputs[0, delay:]


def apply_masks(samples, masks):
    """The frames over either end take the nearest mask."""
    cells = spectra(np.pad(samples, (HOP, HOP + -len(samples) % HOP)), 16000)
    nearest = np.clip(np.arange(len(cells)) - 1, 0, len(masks) - 1)
    return resynthesise(cells * masks[nearest])[HOP:][: len(samples)]


@pytest.mark.parametrize("name", ["small", "ahead"])
def test_a_sequence_takes_a_recording_whole(dtrain, models, device, name):
    samples = noisy(9.01)
    masks = predict(dtrain, np.float32(log_power(spectra(samples, 16000))), models[name])
    assert masks.std(axis=0).mean() > 0.02
    assert_allclose(by_file(dtrain, models[name], samples, device=device), apply_masks(samples, masks), atol=1e-5)


def test_pipe_library_and_onnx_give_the_result_of_a_file(dtrain, models):
    model = models["unet"]
    wanted = by_file(dtrain, model, NOISY)
    assert_allclose(by_pipe(dtrain, model, NOISY), wanted, atol=1e-4)
    assert_allclose(by_library(dtrain, model, NOISY, [1, 160, 5000]), wanted, atol=1e-4)

    dtrain("convert", model, "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(dtrain.folder / "model.onnx")
    state, masks = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for frame in np.float32(log_power(spectra(NOISY, 16000))):
        (mask,), state = session.run(["y", "next_state"], {"x": frame[None], "state": state})
        masks.append(mask)
    assert np.std(masks, axis=0).mean() > 0.02
    assert_allclose(apply_masks(NOISY, np.array(masks)), wanted, atol=1e-4)


def test_no_output_depends_on_input_more_than_a_frame_later(dtrain, models):
    start = NOISY[900:]
    wanted = by_file(dtrain, models["unet"], start)
    for n in 20 * HOP - 1, 11200 + 1000:  # a frame's last sample, and within the silence
        changed = by_file(dtrain, models["unet"], np.concatenate([start[:n], noisy(0.3, 3)]))
        assert n - 512 < np.flatnonzero(changed != wanted[: len(changed)])[0] < n


@pytest.mark.parametrize(("name", "ahead"), [("small", 0), ("window", 5)])
def test_streams_of_any_length_under_a_limit(dtrain, models, name, ahead):
    for length in 0, 1, 2 * HOP - 1, 2 * HOP, 4 * HOP + 1, 9 * HOP, len(NOISY):
        samples = noisy(2)[:length] * (np.arange(length) >= 3000 * (length > 4000))  # the longest starts in silence
        wanted = by_file(dtrain, models[name], samples, limit=6)
        assert len(wanted) == length
        assert_allclose(by_pipe(dtrain, models[name], samples, limit=6), wanted, atol=1e-4)
        found = by_library(dtrain, models[name], samples, [1, HOP, 700], (2 + ahead) * HOP - 1, limit=6)
        assert_allclose(found, wanted, atol=1e-4)


def test_the_pipe_answers_each_hop_at_once(dtrain, models):
    job = dtrain.spawn(command_line("enhance", models["small"], "-", "-"), stdin=subprocess.PIPE)
    os.write(job.stdin.fileno(), raw(noisy(1)[:HOP]))
    for _ in range(3):
        for part in raw(noisy(1)[:HOP])[:101], raw(noisy(1)[:HOP])[101:]:
            os.write(job.stdin.fileno(), part)
        assert select.select([job.stdout], [], [], TIMEOUT)[0]
        assert len(os.read(job.stdout.fileno(), 4096)) == 2 * HOP
    assert job.finish().returncode == 0


def test_what_cannot_stream_is_refused(dtrain, models):
    assert "cannot stream" in dtrain.refuses("enhance", models["ahead"], "-", "-")
    assert "both IN and OUT" in dtrain.refuses("enhance", models["small"], "-", "out.wav")
    result, output = through_pipe(dtrain, models["small"], write_wav(dtrain.folder / "a.wav", NOISY).read_bytes())
    assert (result.returncode, len(output)) == (2, 0) and "not raw samples" in result.stderr
    result, output = through_pipe(dtrain, models["small"], raw(NOISY)[:-1])
    assert (result.returncode, len(output)) == (2, len(NOISY) - 1) and "middle of a sample" in result.stderr
    other = write_model(dtrain.folder / "other.safetensors", np.zeros((10, 10)), np.ones(10), target=None)
    assert "not known to enhance" in run_library(dtrain, other, NOISY, [1]).stderr


@pytest.mark.parametrize("name", ["small", "ahead", "window"])
def test_a_file_does_not_depend_on_its_neighbours(dtrain, models, device, name):
    """More files than seats, of one to three channels, some of several pieces."""
    long = noisy(6)
    for i in range(40):
        channels = [np.roll(long, i + 999 * c)[: 90000 if i % 13 == 1 else 700 * i] for c in range(1 + i % 3)]
        write_wav(dtrain.folder / f"in/{i}.wav", np.stack(channels, axis=1))
    dtrain("enhance", models[name], "in", "out", device=device, threads=3)
    for i in 14, 27, 37:
        write_wav(dtrain.folder / "alone.wav", read_wav(dtrain.folder / f"in/{i}.wav").reshape(-1, 1 + i % 3)[:, -1])
        dtrain("enhance", models[name], "alone.wav", f"{i}.wav", device=device, threads=1)
        together = read_wav(dtrain.folder / f"out/{i}.wav").reshape(-1, 1 + i % 3)[:, -1]
        assert together.any()
        assert_array_equal(together, read_wav(dtrain.folder / f"{i}.wav"))


@pytest.mark.footprint
def test_the_memory_of_a_pipe_does_not_grow(dtrain, models):
    # A child's peak starts from its parent's, so a small parent measures it.
    measure = (
        "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); sys.exit(str(r.getrusage(-1)[2]))"
    )
    peaks = []
    for seconds in 2, 240:
        content = raw(noisy(2)) * (seconds // 2)
        result, output = through_pipe(dtrain, models["small"], content, wrapper=[sys.executable, "-c", measure])
        assert len(output) == 16000 * seconds
        peaks.append(int(result.stderr) / 1024)
    assert peaks[1] - peaks[0] < 2, "4 minutes are 15 MB of samples"
