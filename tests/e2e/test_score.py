"""dtrain score, and through it the reading of audio files and folders."""

import csv

import numpy as np
import pytest
from scipy.signal import resample, resample_poly

from speech import hiss, read_wav, spectra, talk, write_wav


@pytest.fixture
def pair(tmp_path):
    return write_wav(tmp_path / "clean.wav", talk(1)), write_wav(tmp_path / "test.wav", 0.7 * talk(1) + hiss(2, 2))


def test_measures_match_their_definitions(dtrain, pair):
    clean, test = map(read_wav, pair)
    target = clean * (clean @ test) / (clean @ clean)
    frames = [slice(start, start + 512) for start in range(0, len(clean) - 511, 256)]
    ratios = [np.sum(clean[f] ** 2) / np.sum((clean[f] - test[f]) ** 2) for f in frames]
    powers = np.abs([spectra(clean, 16000), spectra(test, 16000)]) ** 2
    levels = 10 * np.log10(np.maximum(powers, 1e-5 * powers[0].max()))
    got = dtrain("score", *pair).json()
    assert list(got) == ["stoi", "si_sdr", "seg_snr", "lsd", "files", "estoi", "missing"]
    assert got["si_sdr"] == pytest.approx(10 * np.log10(np.sum(target**2) / np.sum((test - target) ** 2)), abs=1e-3)
    assert got["seg_snr"] == pytest.approx(np.mean(np.clip(10 * np.log10(ratios), -10, 35)), abs=1e-3)
    assert got["lsd"] == pytest.approx(np.mean(np.sqrt(np.mean((levels[0] - levels[1]) ** 2, axis=1))), abs=1e-3)


@pytest.mark.parametrize("rate", [8000, 10000, 16000, 44100])
def test_stoi_matches_pystoi_on_real_speech(dtrain, tmp_path, test_data, rate):
    pystoi, soundfile = pytest.importorskip("pystoi"), pytest.importorskip("soundfile")
    talks, noises = (sorted((test_data / "speech16k" / side / "train").iterdir()) for side in ("clean", "noise"))
    for i, decibels in enumerate([-5, 0, 10]):
        clean = soundfile.read(talks[i + rate % 7])[0]
        noise = np.resize(soundfile.read(noises[17 * i + rate % 7])[0], len(clean))
        noisy = clean + noise * np.std(clean) / np.std(noise) / 10 ** (decibels / 20)
        paths = [
            write_wav(tmp_path / f"{n}.wav", resample_poly(x, rate, 16000), rate) for n, x in enumerate([clean, noisy])
        ]
        got = dtrain("score", *paths).json()
        for name, extended in ("stoi", False), ("estoi", True):
            assert got[name] == pytest.approx(pystoi.stoi(*map(read_wav, paths), rate, extended), abs=0.005)


def test_extremes_stay_finite(dtrain, tmp_path, pair):
    perfect = {"stoi": 1, "estoi": 1, "si_sdr": 100, "seg_snr": 35, "lsd": 0, "files": 1, "missing": 0}
    assert dtrain("score", pair[0], pair[0]).json() == perfect
    muted = dtrain("score", pair[0], write_wav(tmp_path / "muted.wav", np.zeros(32000))).json()
    assert (muted["stoi"], muted["estoi"], muted["si_sdr"], muted["seg_snr"]) == (0, 0, -100, 0)
    brief = write_wav(tmp_path / "brief.wav", hiss(1, 0.2))
    assert dtrain("score", brief, brief).json()["stoi"] is None


def test_a_row_for_each_file(dtrain, tmp_path):
    lengths = {"a, b.wav": 1, "deep/brief.wav": 0.2}
    for name, seconds in lengths.items():
        write_wav(tmp_path / "clean" / name, talk(1, seconds))
        write_wav(tmp_path / "test" / name, talk(1, seconds) + hiss(2, seconds))
    assert dtrain("score", "clean", "test", rows="rows.csv").json()["files"] == 2
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert [row.pop("name") for row in rows] == list(lengths)
    for name, row in zip(lengths, rows, strict=True):
        alone = dtrain("score", f"clean/{name}", f"test/{name}").json()
        figures = {key: float(cell) if cell else None for key, cell in row.items()}
        assert {**figures, "files": 1, "missing": 0} == {k: v and pytest.approx(v, rel=1e-5) for k, v in alone.items()}
    assert rows[1]["estoi"] == ""
    assert "overwrite=true" in dtrain.refuses("score", "clean", "test", rows="rows.csv")
    assert ".csv" in dtrain.refuses("score", "clean", "test", rows="rows.wav")
    dtrain.refuses("score", "clean", "missing", rows="rows.csv", overwrite=True)
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 3


def test_folders_are_matched_by_name(dtrain, tmp_path):
    singles = []
    for i, name in enumerate(["a", "a-b", "deep/a"]):
        clean = write_wav(tmp_path / "clean" / f"{name}.wav", talk(i))
        test = write_wav(tmp_path / "test" / f"{name}.WAV", talk(i) + hiss(i, 2) / (i + 1))
        singles.append(dtrain("score", clean, test).json()["si_sdr"])
    (tmp_path / "test" / "notes.txt").write_text("not audio")
    (tmp_path / "test" / "._a.wav").write_text("a resource fork")
    (tmp_path / "test" / "deep" / "loop").symlink_to("..")
    write_wav(tmp_path / "clean" / "unused.wav", talk(9))
    result = dtrain("score", "clean/", "test")
    assert (result.json()["files"], result.json()["si_sdr"]) == (3, pytest.approx(np.mean(singles), abs=1e-3))
    assert "unused.wav" in result.stderr
    assert result.json()["missing"] == 1
    write_wav(tmp_path / "test" / "stray.wav", talk(9))
    assert "stray.wav" in dtrain.refuses("score", "clean", "test")


@pytest.mark.parametrize(
    ("name", "container", "subtype"),
    [
        ("a.wav", "WAV", "PCM_24"),
        ("a.wav", "WAVEX", "PCM_32"),
        ("a.Wav", "WAV", "DOUBLE"),
        ("a.FLAC", "FLAC", "PCM_16"),
        ("a.wv1", "NIST", "PCM_16"),
        ("a.wav", "WAV", "PCM_U8"),
        ("a.wav", "WAV", "ULAW"),
        ("a.ogg", "OGG", "VORBIS"),
        ("a.mp3", "MP3", "MPEG_LAYER_III"),
    ],
)
def test_every_format_is_read(dtrain, tmp_path, name, container, subtype):
    soundfile = pytest.importorskip("soundfile")
    path = tmp_path / "test" / name
    path.parent.mkdir()
    soundfile.write(path, np.stack([talk(1), talk(2)], axis=1), 16000, subtype, format=container)
    write_wav(tmp_path / "clean" / "a.wav", soundfile.read(path)[0].mean(axis=1))
    assert dtrain("score", "clean", "test").json()["si_sdr"] > 60


def test_another_rate_is_resampled(dtrain, tmp_path, pair):
    other = write_wav(tmp_path / "other.wav", resample_poly(talk(1), 441, 160), 44100)
    assert dtrain("score", pair[0], other).json()["si_sdr"] > 45


@pytest.mark.parametrize("rate", [8000, 16000])
def test_the_rate_of_the_files_does_not_change_the_spectral_distance(dtrain, tmp_path, rate):
    clean = talk(1, 2, rate)
    noisy = clean + hiss(2, 2, rate)

    def distance(clean_rate, test_rate):
        sides = ("clean.wav", clean, clean_rate), ("test.wav", noisy, test_rate)
        paths = [write_wav(tmp_path / name, resample(samples, 2 * to), to) for name, samples, to in sides]
        return dtrain("score", *paths).json()["lsd"]

    others = [distance(44100, rate), distance(48000, rate)] + ([distance(48000, 48000)] if rate == 16000 else [])
    assert others == pytest.approx([distance(rate, rate)] * len(others), rel=0.01)


def test_bad_input_is_refused(dtrain, tmp_path, pair):
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "empty").mkdir()
    assert "text.wav cannot be read" in dtrain.refuses("score", pair[0], "text.wav")
    assert "missing.wav" in dtrain.refuses("score", pair[0], "missing.wav")
    assert "holds no audio" in dtrain.refuses("score", "empty", "empty")
    assert "1.00 s" in dtrain.refuses("score", pair[0], write_wav(tmp_path / "half.wav", talk(1, 1)))
    assert "silent" in dtrain.refuses("score", write_wav(tmp_path / "silent.wav", np.zeros(32000)), pair[1])
