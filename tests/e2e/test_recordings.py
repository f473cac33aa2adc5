"""Audio as recorders, pipes, `cat` and interrupted copies leave it, and pairs that do not fit."""

import io
import re
import struct

import numpy as np
import pytest

from files import read_metrics
from speech import hiss, read_wav, talk, write_corpus, write_wav
from test_enhance import write_model

soundfile = pytest.importorskip("soundfile")

EXACT = ["WAV", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC"]
CODECS = {"VORBIS": "OGG", "OPUS": "OGG", "MPEG_LAYER_III": "MP3"}
# A name before the size of the audio, the bytes from it to the size, and the size's form.
SIZE_FIELDS = {
    "WAV": (b"data", 4, "<I"),
    "RF64": (b"ds64", 16, "<Q"),
    "W64": (b"data", 16, "<Q"),
    "AIFF": (b"SSND", 4, ">I"),
    "AU": (b".snd", 8, ">I"),
    "CAF": (b"data", 4, ">Q"),
    "FLAC": (b"fLaC", 22, ">I"),
}
FIRST, SECOND = (np.rint(32768 * (talk(i, 3) + hiss(i, 3) / 9)) / 32768 for i in (1, 2))


def encode(samples, kind, rate=16000):
    content = io.BytesIO()
    subtype, data = (kind, samples) if kind in CODECS else ("PCM_16", np.int16(samples * 32768))
    soundfile.write(content, data, rate, subtype, format=CODECS.get(kind, kind))
    return content.getvalue()


def decode(content):
    return soundfile.read(io.BytesIO(content))[0]


def with_size(content, kind, change):
    name, distance, form = SIZE_FIELDS[kind]
    at, result = content.index(name) + distance, bytearray(content)
    struct.pack_into(form, result, at, change(*struct.unpack_from(form, content, at)) % 256 ** struct.calcsize(form))
    return bytes(result)


@pytest.fixture
def clear(tmp_path):
    return write_model(tmp_path / "clear.safetensors", np.zeros((257, 257)), np.full(257, 30), after=" sigmoid")


@pytest.fixture
def hear(dtrain, tmp_path, clear):
    """The samples that dtrain finds in a file, and its warnings."""

    def through_enhance(content):
        (tmp_path / "take.audio").write_bytes(content)
        log = dtrain("enhance", clear, "take.audio", "out.wav", overwrite=True, device="cpu", threads=1).stderr
        return soundfile.read(tmp_path / "out.wav")[0], "".join(re.findall("dtrain: warning: (.*)", log))

    return through_enhance


def assert_same(got, want):
    assert len(got) == len(want)
    assert np.abs(got - want).max() <= 1.5 / 32768


@pytest.mark.parametrize("kind", SIZE_FIELDS)
def test_a_header_without_a_length_or_with_an_old_one(hear, kind):
    whole = encode(FIRST, kind)
    for unknown in [0] if kind == "FLAC" else [0, -1, 0x7FFFF000]:
        got, warnings = hear(with_size(whole, kind, lambda _, size=unknown: size))
        assert_same(got, FIRST)
        assert not warnings
    got, warnings = hear(with_size(whole, kind, lambda size: size - 16000))
    assert_same(got, FIRST)
    assert kind == "FLAC" or "take.audio holds more audio" in warnings


@pytest.mark.parametrize("kind", [*EXACT, *CODECS])
def test_a_file_that_was_cut_off_gives_what_it_has_and_is_named(hear, kind):
    whole = encode(FIRST, kind)
    got, warnings = hear(whole[: len(whole) * 9 // 10 | 1])
    assert "take.audio is cut off" in warnings
    assert len(FIRST) / 2 < len(got) < len(FIRST), "Ogg loses its last page, of over a second"
    assert_same(got, decode(whole)[: len(got)])


@pytest.mark.parametrize("kind", [*EXACT, "VORBIS", "OPUS"])
def test_joined_files_are_read_through(hear, kind):
    first, second = encode(FIRST[:-1], kind), encode(SECOND, kind)
    got, warnings = hear(first + second + first)
    assert_same(got, np.concatenate([decode(first), decode(second), decode(first)]))
    assert not warnings
    got, warnings = hear(first[: len(first) * 9 // 10] + second)
    assert_same(got[-len(SECOND) :], decode(second))
    assert "cut off" in warnings


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "VORBIS", "MPEG_LAYER_III"])
def test_a_joined_file_at_another_rate_is_named(hear, kind):
    got, warnings = hear(encode(FIRST, kind) + encode(SECOND, kind, 8000))
    assert len(got) == len(FIRST)
    assert "take.audio is several files joined" in warnings
    assert "3.00 s, where it changes to 1 channel at 8000 Hz" in warnings


def test_an_mp3_is_read_to_its_last_frame(hear):
    samples = np.concatenate([hiss(1, 1) * 6, np.sin(np.arange(64000) / 10) / 100])  # the bit rate falls
    tagged = encode(samples, "MPEG_LAYER_III")
    streamed = tagged[tagged.index(tagged[:2], 150) :]
    assert b"Xing" in tagged
    assert b"Xing" not in streamed
    delay = 576 + 529  # of the encoder and the decoder, which only the Xing frame tells
    got, warnings = hear(streamed)
    assert_same(got[delay : delay + len(samples)], decode(tagged))
    assert not warnings
    got, warnings = hear(tagged + b"TAG" + bytes(125) + tagged)
    assert 2 * len(samples) <= len(got) <= 2 * len(samples) + 5 * 576
    assert not warnings


@pytest.mark.parametrize(
    ("kind", "tail"),
    [
        ("WAV", b"cue " + struct.pack("<I", 300) + bytes(range(100)) * 3),
        ("WAV", bytes(5000)),
        ("WAV", b"TAG" + b"x" * 125),
        ("FLAC", b"TAG" + b"x" * 125),
    ],
    ids=["chunk", "padding", "tag", "flac-tag"],
)
def test_what_follows_the_audio_is_not_heard(hear, kind, tail):
    got, warnings = hear(encode(FIRST, kind) + tail)
    assert_same(got, FIRST)
    assert not warnings


def test_every_command_names_a_cut_file_once_and_a_format_it_cannot_read(dtrain, tmp_path, clear):
    corpus = write_corpus(tmp_path, 16000, talks=2)
    (tmp_path / "speech" / "cut.wav").write_bytes(encode(FIRST, "WAV")[:50000])
    (tmp_path / "speech" / "memo.M4A").write_bytes(b"\0\0\0\x1cftypM4A " + bytes(100))
    (tmp_path / "speech" / "codec.take").write_bytes(b"RIFF\0\0\0\0WAVEfmt " + bytes(100))
    logs = [
        dtrain("prepare", **corpus, out="set", mixtures=2).stderr,
        dtrain("train", **corpus, net="dense:257 sigmoid", epochs=1, mixtures=1, device="cpu", out="run").stderr,
        dtrain("enhance", clear, "speech", "out").stderr,
    ]
    assert all("; 2 left out" in log for log in logs)
    scored = dtrain("score", "speech", "out")
    assert (scored.json()["files"], scored.json()["missing"]) == (3, 2)
    for log in [*logs, scored.stderr]:
        assert [log.count(words) for words in ("cut.wav is cut off", "memo.M4A", "codec.take")] == [1, 1, 1]


def test_a_run_that_began_by_the_headers_lengths_resumes_so(dtrain, tmp_path):
    keys = {**write_corpus(tmp_path, 16000, talks=2), "net": "dense:257 sigmoid", "device": "cpu", "threads": 1}
    (tmp_path / "speech" / "take.ogg").write_bytes(encode(FIRST, "VORBIS"))
    dtrain("train", **keys, epochs=2, out="first-part")
    (tmp_path / "speech" / "take.ogg").write_bytes(encode(FIRST, "VORBIS") + encode(SECOND, "VORBIS"))
    dtrain("train", **keys, epochs=1, out="run", audio_length="header")
    dtrain("train", **keys, epochs=2, out="run")
    dtrain("train", **keys, epochs=2, out="whole")
    first_part, resumed, whole = (read_metrics(tmp_path / out)[1] for out in ("first-part", "run", "whole"))
    assert first_part["valid_loss"] == resumed["valid_loss"] != whole["valid_loss"]


@pytest.mark.parametrize(("kind", "name"), [("NIST", "SA1.WAV"), ("FLAC", "a.wav"), ("WAV", "a.sph")])
def test_the_inputs_own_ending_keeps_its_container(dtrain, tmp_path, clear, kind, name):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_bytes(encode(FIRST, kind))
    dtrain("enhance", clear, "in", "out")
    dtrain("enhance", clear, f"in/{name}", "other.aiff")
    assert [soundfile.info(tmp_path / path).format for path in (f"out/{name}", "other.aiff")] == [kind, "AIFF"]
    assert_same(soundfile.read(tmp_path / "out" / name)[0], FIRST)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda clean, noisy: (clean, 0.3 * noisy), []),
        (lambda clean, noisy: (clean, np.roll(noisy, 80)), ["lag of 5.00 ms"]),
        (lambda clean, noisy: (clean, -np.roll(noisy, -800)), ["lag of -50.00 ms", "opposite polarity"]),
        (lambda clean, noisy: (clean, -noisy), ["3 of 3 pairs have opposite polarity"]),
        (lambda clean, noisy: (noisy, 2 * clean), ["swapped. If so, start again with clean=noisy noisy=clean"]),
        (lambda clean, noisy: (clean, noisy - clean), ["cannot be found"]),
    ],
    ids=["sound", "late", "early-inverted", "inverted", "swapped", "unrelated"],
)
def test_pairs_that_do_not_fit_get_a_warning(dtrain, tmp_path, spoil, words):
    for i in range(3):
        for side, samples in zip(("clean", "noisy"), spoil(talk(i), talk(i) + hiss(i, 2)), strict=True):
            write_wav(tmp_path / side / f"{i}.wav", samples)
    log = dtrain("train", clean="clean", noisy="noisy", net="dense:257 sigmoid", epochs=1, device="cpu", out="r").stderr
    warnings = re.findall("warning: .* pairs .*", log)
    assert len(warnings) == len(words)
    assert all(expected in warning for expected, warning in zip(words, warnings, strict=True))


def test_score_gives_the_lag(dtrain, tmp_path):
    clean = write_wav(tmp_path / "clean.wav", talk(1))
    late = write_wav(tmp_path / "late.wav", np.roll(read_wav(clean), 16))
    assert "late.wav has a lag of 1.00 ms" in dtrain("score", clean, late).stderr


def test_a_mask_needs_a_bounded_last_layer(dtrain, tmp_path):
    corpus = write_corpus(tmp_path, talks=2)
    linear = write_model(tmp_path / "linear.safetensors", np.eye(129), np.zeros(129), None)
    bounded = write_model(tmp_path / "bounded.safetensors", np.eye(129), np.zeros(129), None, " sigmoid")
    keys = {**corpus, "init": linear, "epochs": 1, "mixtures": 1, "lr": 1e-6, "device": "cpu"}
    assert "bounded last layer" in dtrain("train", **keys, out="a").stderr
    assert "bounded" not in dtrain("train", **keys, out="b", target="spectrum").stderr

    def enhance(model, **target):
        return dtrain("enhance", model, "speech/talk0.wav", "out.wav", overwrite=True, **target).stderr

    assert "enhance with target=spectrum" in enhance(linear, target="mask")
    assert "enhance with target=mask" in enhance(bounded, target="spectrum")
    assert "warning" not in enhance(linear, target="spectrum") + enhance(bounded, target="mask")
    assert "dtrain convert" in enhance("a/model.safetensors")
    dtrain("convert", "a/model.safetensors", "mended.safetensors", target="spectrum")
    assert "warning" not in enhance("mended.safetensors")
