"""libdtrain: from C, Fortran and Python, in a host that makes things hard, and once it is installed."""

import importlib.util
import os
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from launcher import LIBRARY, PROGRAM, ROOT, is_sanitized
from models import CASES, MODEL, WINDOW, add_metadata, normal, predict, train

BUILD = PROGRAM.parent
VERSION_1 = ROOT / "tests/fixtures/model-v1.safetensors"


def run(dtrain, script, expect=0, **variables):
    result = dtrain.spawn(["bash", "-euo", "pipefail", "-c", script], env=variables).finish(300)
    assert result.returncode == expect, f"{script}\n{result.stdout}{result.stderr}"
    return result


def host(dtrain, x, program="library_host", **variables):
    """Each thread's outputs, the way that it prints a half, and the bytes of a context."""
    x.astype(np.float32).tofile(dtrain.folder / "x.f32")
    result = run(dtrain, f"{BUILD / program} {MODEL} x.f32 y.f32", **{"LC_ALL": "C", **variables})
    assert result.stderr == ""
    half, context_bytes = result.stdout.split()
    return np.fromfile(dtrain.folder / "y.f32", np.float32).reshape(8, len(x), -1), half, int(context_bytes)


@pytest.mark.parametrize("case", CASES)
def test_any_rows_on_any_thread_come_to_the_bits_of_predict(dtrain, case):
    x, keys = CASES[case]
    train(dtrain, x, **keys)
    for rows in (x, x[:1], x[:4], x[:194]) if len(x) > 194 else (x,):
        assert_array_equal(host(dtrain, rows)[0], 8 * [predict(dtrain, rows)])


@pytest.mark.footprint
def test_contexts_share_the_weights(dtrain):
    x = normal(10, 2000)
    path = train(dtrain, x, net="dense:2000 dense:3")
    assert 0 < host(dtrain, x)[2] < path.stat().st_size / 2


def test_a_locale_with_a_decimal_comma(dtrain):
    if not os.path.exists("/usr/share/i18n/locales/de_DE"):
        pytest.skip("needs the package locales")
    x = CASES["window"][0]
    train(dtrain, x, **WINDOW, input_scale=0.5)
    run(dtrain, "localedef -i de_DE -f ISO-8859-1 ./de")
    outputs, half, _ = host(dtrain, x, LOCPATH=dtrain.folder, LC_ALL="de")
    assert half == "0,5"
    assert_array_equal(outputs[0], predict(dtrain, x))


@pytest.mark.skipif(is_sanitized(), reason="has another sanitizer")
def test_eight_threads_under_thread_sanitizer(dtrain):
    run(dtrain, f"cmake --build {BUILD} --target library_host_tsan --parallel 2")
    for case in ("norms", "window"):
        x, keys = CASES[case]
        shutil.rmtree(dtrain.folder / "run", ignore_errors=True)
        train(dtrain, x, **keys)
        assert_allclose(host(dtrain, x, "library_host_tsan")[0], 8 * [predict(dtrain, x)], atol=1e-5)


def test_it_exports_its_header_and_needs_little(dtrain):
    declared = set(re.findall(r"\b(dtrain_\w+)\(", (ROOT / "src/library/dtrain.h").read_text()))
    assert set(run(dtrain, f"nm -D --defined-only -j {LIBRARY}").stdout.split()) == declared
    heavy = r"libmpi|libgomp|libopenblas|libsndfile|libpng|libjpeg|libzip|libprotobuf"
    assert len(set(re.findall(heavy, run(dtrain, f"ldd {PROGRAM}").stdout))) == 8
    assert re.findall(heavy + "|cuda", run(dtrain, f"ldd {LIBRARY} | cut -d= -f1").stdout) == []
    imported = set(re.findall(r"^\w+", run(dtrain, f"nm -D --undefined-only -j {LIBRARY}").stdout, re.M))
    assert "calloc" in imported
    assert imported & {"exit", "_exit", "abort", "setlocale", "setenv", "mallopt", "pthread_create", "stdout"} == set()


# ---- Installed ----

PKG_CONFIG = """
cc $CFLAGS predict.c $(pkg-config --cflags --libs dtrain) -o predict_c
gfortran $FFLAGS -c $(pkg-config --variable=fortran_source dtrain)
gfortran $FFLAGS predict.f90 dtrain.o $(pkg-config --libs dtrain) -o predict_fortran
"""
CMAKE = 'cmake . -DCMAKE_PREFIX_PATH="$PREFIX" && cmake --build .'


@pytest.fixture
def installed(dtrain):
    """Runs a script beside the installed examples, with the prefix moved after it was filled."""
    if not shutil.which("gfortran"):
        pytest.skip("needs gfortran")
    prefix = dtrain.folder / "moved"
    run(dtrain, f"cmake --install {BUILD} --prefix $PWD/prefix && mv prefix moved")
    run(dtrain, "cp moved/share/dtrain/examples/library/* .")
    flags = "-Wall -Werror" + " -fsanitize=address,undefined" * is_sanitized()
    variables = {"PKG_CONFIG_PATH": next(prefix.rglob("pkgconfig")), "PREFIX": prefix, "CFLAGS": flags, "FFLAGS": flags}
    return lambda script, expect=0: run(dtrain, script, expect, **variables)


@pytest.mark.parametrize("script", [PKG_CONFIG, CMAKE], ids=["pkg-config", "cmake"])
def test_the_examples_build_and_predict(dtrain, installed, script):
    installed(script)
    x = normal(30, 5) * 3 + 1
    path = train(dtrain, x, net="dense:20 gelu dense:3")
    np.savetxt(dtrain.folder / "x.txt", x)
    (dtrain.folder / "cut").write_bytes(path.read_bytes()[:-9])
    for program in ("./predict_c", "./predict_fortran"):
        found = np.loadtxt(installed(f"{program} {MODEL} < x.txt").stdout.splitlines(), np.float32)
        assert_array_equal(found, predict(dtrain, x))
        linked = installed(f"ldd {program}").stdout
        assert re.search(r"libdtrain\.so\.0 => \S*/moved/", linked) and "libmpi" not in linked
        assert re.search(r"cut is (cut|damaged)", installed(f"{program} cut < x.txt", expect=1).stderr)
        assert "numbers" in installed(f"echo one | {program} {MODEL}", expect=1).stderr
    train(dtrain, x, net="dense:3", context=3, overwrite=True)
    for program in ("./predict_c", "./predict_fortran"):
        assert "sentence" in installed(f"{program} {MODEL} < x.txt", expect=1).stderr


def test_the_fortran_module(dtrain, installed):
    path = train(dtrain, normal(30, 2, 3, 4), np.arange(30) % 3, net="dense:3", normalize="inputs", layout="chw")
    add_metadata(path, class_names=["a", "b", "c"], input_names=[f"x{i}" for i in range(24)], target_names=["kind"])
    sources = f"$(pkg-config --variable=fortran_source dtrain) {ROOT}/tests/library/module.f90"
    installed(f"gfortran $FFLAGS -fcheck=all {sources} $(pkg-config --libs dtrain)")
    missing, facts, version, misfit, values = installed(f"./a.out {MODEL}").stdout.splitlines()
    assert "nowhere" in missing and "x has 96 values and y 15" in misfit
    assert facts == "4 3 2 3 F a x23 kind 0 dense:3"
    assert version in dtrain("--version").stdout.split()
    x = np.arange(1, 121, dtype=np.float32).reshape(5, 2, 3, 4) / 64
    assert_array_equal(np.float32(values.split()), predict(dtrain, x).ravel())


# ---- From Python ----


@pytest.fixture
def load_model(monkeypatch):
    if is_sanitized():
        pytest.skip("Python cannot load a library that has a sanitizer")
    monkeypatch.setenv("DTRAIN_LIBRARY", str(LIBRARY))
    spec = importlib.util.spec_from_file_location("load_model", ROOT / "examples/load_model.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Model


def test_python_takes_one_row_or_many_in_any_units(dtrain, load_model):
    x, keys = CASES["bytes"]
    model, wanted = load_model(train(dtrain, x, **keys)), predict(dtrain, x)
    assert_array_equal(model.predict(np.asfortranarray(x)), wanted)
    assert_array_equal(model.predict(x[7]), wanted[7:8])
    assert_allclose(model.predict(x / 255, input_scale=1), wanted, atol=1e-5)
    for rows, cause in [(x / 255, "input_scale"), (x.transpose(0, 2, 1), "shape"), (x[:, 0], "72 inputs")]:
        with pytest.raises(ValueError, match=cause):
            model.predict(rows)


def test_a_released_model_takes_a_sentence(dtrain, load_model):
    x = normal(400, 3)
    assert_array_equal(load_model(VERSION_1).predict(x), predict(dtrain, x, VERSION_1))


def test_a_sequence_that_looks_ahead_is_refused(dtrain, load_model):
    with pytest.raises(ValueError, match="not causal"):
        load_model(train(dtrain, normal(40, 6), net="conv:2,k=3,pad=1 dense:3", frames=8))


def test_values_that_are_not_finite(dtrain, load_model):
    path = train(dtrain, normal(30, 2), net="dense:3")
    for value, cause in [(np.nan, "not finite"), (-np.inf, "not finite"), (1e300, "too far")]:
        with pytest.raises(ValueError, match=f"input 1 of row 2, .* {cause}"):
            load_model(path).predict(np.array([[0, 0], [0, 0], [0, value]]))
    add_metadata(path, input_names=["a", "b"], input_fill=[0.25, -2], fills_missing=True)
    assert_array_equal(load_model(path).predict(np.array([1, np.nan])), predict(dtrain, np.float32([[1, -2]])))


def test_a_file_cut_anywhere_is_refused_in_silence(dtrain, load_model, capfd):
    whole, path = VERSION_1.read_bytes(), dtrain.folder / "damaged"
    for content in [whole[:size] for size in range(0, len(whole), 37)] + [whole.replace(b"dense", b"dance")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            load_model(path)
    assert capfd.readouterr() == ("", "")
