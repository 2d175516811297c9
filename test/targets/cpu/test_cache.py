import os
import subprocess
import sys

import pytest

from support.native import function_of, tensor
from sure_ir import SureWarning
from sure_ir.dialects.affine import Affine
from sure_ir.dialects.signature import Signature
from sure_ir.targets.cpu import cache
from sure_ir.targets.cpu.compile import object_code
from sure_ir.targets.cpu.host import cpu_target

N = Affine.of("N")
SIGNATURE = Signature(
    "ö\n", (tensor("A", "bf16", (N + 1) // 2 % 3, 4),), (tensor("B", "i32"),), ("N",), ("B",)
)
CODE = b"\x00\ncode\n"


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SURE_IR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_comes_back_under_its_key_only(directory):
    assert cache.load("key") is None
    cache.store("key", CODE, SIGNATURE)
    assert cache.load("key") == (CODE, SIGNATURE)
    assert cache.load("../key \udcff") is None
    assert len(list(directory.iterdir())) == 1


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b.replace(b"code", b"cope")])
def test_a_damaged_entry_is_ignored_and_replaced(directory, damage):
    cache.store("key", CODE, SIGNATURE)
    (entry,) = directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.load("key") is None
    cache.store("key", CODE, SIGNATURE)
    assert cache.load("key") == (CODE, SIGNATURE)


def test_an_unusable_directory_is_no_error(directory):
    directory.write_text("a file")
    cache.store("key", CODE, SIGNATURE)
    assert cache.load("key") is None


def test_old_entries_make_way_but_other_files_stay(directory, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_ENTRIES", 8)
    directory.mkdir(0o700)
    (directory / "notes.txt").touch()
    for number in range(30):
        cache.store(str(number), CODE, SIGNATURE)
    assert 4 < len(list(directory.iterdir())) <= 9
    assert (directory / "notes.txt").exists()


def test_the_default_is_the_users_cache_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("SURE_IR_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache.store("key", CODE, SIGNATURE)
    assert len(list((tmp_path / "sure-ir").iterdir())) == 1


@pytest.mark.parametrize("change", ["version", "source", "cpu"])
def test_another_compiler_or_processor_misses(tmp_path, monkeypatch, change):
    source = tmp_path / "package" / "__init__.py"
    source.parent.mkdir()
    source.write_text("one")
    monkeypatch.setattr("sure_ir.__file__", str(source))
    monkeypatch.setattr(cache, "_compiler_fingerprint", cache._compiler_fingerprint.__wrapped__)
    cache.store("key", CODE, SIGNATURE)
    assert cache.load("key")
    if change == "version":
        monkeypatch.setattr("sure_ir.__version__", "99")
    elif change == "source":
        source.write_text("three")
    else:
        monkeypatch.setattr(cache, "describe_host", lambda: "another")
    assert cache.load("key") is None


def test_another_process_runs_an_entry_without_the_compiler():
    body = "%x = arith.constant 7 : i32\nmemref.store %x, %Z[] : $Z"
    func_op, signature = function_of(body, [], [tensor("Z", "i32")])
    cache._compiler_fingerprint.cache_clear()  # a source file may have been edited since the tests began
    cache.store("key", object_code(func_op, signature, cpu_target("host")), signature)
    script = """if True:
        import sys
        from sure_ir.arguments import Binder
        from sure_ir.targets.cpu import cache, jit
        code, signature = cache.load("key")
        call = Binder(signature).bind({})
        jit.NativeFunction(code, signature)(call, 1)
        print(call.results()["Z"], *sorted({"xdsl", "islpy", "llvmlite"} & sys.modules.keys()))"""
    for _ in ("compiles the runtime", "loads it"):
        assert (
            subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "7 llvmlite\n"
        )


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(directory, mode):
    cache.store("key", CODE, SIGNATURE)
    directory.chmod(mode)
    with pytest.warns(SureWarning, match="others can write to it"):
        assert cache.load("key") is None
    cache.store("another", CODE, SIGNATURE)
    assert len(list(directory.iterdir())) == 1
    directory.chmod(mode & ~0o022)
    assert cache.load("key") == (CODE, SIGNATURE)


def test_the_folder_of_another_user_is_not_read(directory, monkeypatch):
    cache.store("key", CODE, SIGNATURE)
    monkeypatch.setattr(os, "geteuid", lambda: directory.stat().st_uid + 1)
    with pytest.warns(SureWarning):
        assert cache.load("key") is None


def test_an_entry_that_others_can_write_to_is_replaced(directory):
    cache.store("key", CODE, SIGNATURE)
    (entry,) = directory.iterdir()
    entry.chmod(0o666)
    assert cache.load("key") is None
    cache.store("key", CODE, SIGNATURE)
    assert entry.stat().st_mode & 0o777 == 0o600
