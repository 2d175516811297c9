"""What `host` means, with and without SURE_IR_CPU."""

import pytest

from sure_ir.diagnostics import UsageError
from sure_ir.machines.cpu import CPUS
from sure_ir.targets.cpu.host import cpu_target, describe_host, has_feature, is_x86


@pytest.fixture
def own(monkeypatch):
    monkeypatch.delenv("SURE_IR_CPU", raising=False)
    return cpu_target("host")


def test_the_variable_changes_the_target_and_its_description(own, monkeypatch):
    name, plain = "avx2" if has_feature(own, "avx2") else "neon", describe_host()
    monkeypatch.setenv("SURE_IR_CPU", name)
    assert (cpu_target("host").cpu, cpu_target("host").l2_bytes) == (CPUS[name].cpu, CPUS[name].l2_bytes)
    assert describe_host() != plain


def test_a_target_that_cannot_run_here_is_refused(own, monkeypatch):
    monkeypatch.setenv("SURE_IR_CPU", name := "neon" if is_x86(own) else "avx2")
    with pytest.raises(UsageError, match=f"SURE_IR_CPU is '{name}', which this processor cannot run"):
        cpu_target("host")
    assert cpu_target(name) == CPUS[name]


def test_an_unknown_name_is_refused(monkeypatch):
    monkeypatch.setenv("SURE_IR_CPU", "z80")
    with pytest.raises(UsageError, match="SURE_IR_CPU is 'z80', which is not a known CPU"):
        cpu_target("host")
