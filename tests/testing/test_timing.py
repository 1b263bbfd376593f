"""The timing of two functions, on a clock that only the functions move."""

import itertools
import random

import pytest

from rollreg.testing import assert_faster, timing


class Machine:
    """A clock, and functions that take `slowdown(now)` times their cost on it."""

    def __init__(self):
        self.now, self.calls, self.slowdown = 0.0, [], lambda now: 1

    def function(self, name, cost):
        def run(*args, **kwargs):
            self.calls.append((name, args, kwargs))
            self.now += cost * self.slowdown(self.now)

        return run


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(timing, "perf_counter", lambda: machine.now)
    return machine


def test_a_clear_lead_is_settled_quickly_with_the_sides_in_alternation(machine):
    kernel, twin = machine.function("kernel", 0.01), machine.function("twin", 0.1)
    assert assert_faster(kernel, twin, 1, ratio=6, axis=2) == pytest.approx(10)
    assert machine.now < 2
    turns = [name for name, _ in itertools.groupby(name for name, *_ in machine.calls)]
    assert turns == ["kernel", "twin"] * (len(turns) // 2)
    assert len(turns) >= 6
    assert all(call[1:] == ((1,), {"axis": 2}) for call in machine.calls)


def test_a_slow_kernel_fails_with_both_times(machine):
    kernel, twin = machine.function("kernel", 0.02), machine.function("twin", 0.03)
    with pytest.raises(AssertionError, match=r"1\.50 times .* should be 2: 20 ms against 30 ms"):
        assert_faster(kernel, twin, ratio=2)


def test_a_spell_that_slows_only_the_kernel_is_waited_out(machine):
    def kernel():
        machine.now += 0.05 if machine.now < 6 else 0.01

    assert assert_faster(kernel, machine.function("twin", 0.1), ratio=6) == pytest.approx(10)


def test_a_spell_that_slows_only_the_twin_does_not_pass_a_slow_kernel(machine):
    def twin():
        machine.now += 0.14 if machine.now < 1.2 else 0.1

    with pytest.raises(AssertionError, match=r"1\.00 times"):
        assert_faster(machine.function("kernel", 0.1), twin, ratio=1.2)


def test_waiting_for_the_cpu_does_not_use_up_a_turn(machine):
    """The twin's first call in each turn is interrupted, and its second finds a cold cache."""
    kernel, costs = machine.function("kernel", 0.001), [0.06, 0.008]

    def twin():
        machine.now += costs[len(machine.calls) - 1] if len(machine.calls) <= 2 else 0.001
        machine.calls.append("twin")

    def kernel_that_ends_the_twins_turn():
        machine.calls.clear()
        kernel()

    with pytest.raises(AssertionError, match=r"1\.00 times"):
        assert_faster(kernel_that_ends_the_twins_turn, twin, ratio=1.2)


def test_preparing_is_not_timed(machine):
    own, prepare = (machine.function("", cost) for cost in (0.01, 1))
    assert min(timing.take_turn(own, prepare)) == pytest.approx(0.01)


@pytest.mark.parametrize("seed", range(40))
def test_on_a_noisy_machine_a_sound_kernel_passes_and_its_twin_fails(machine, seed):
    rng = random.Random(seed)
    spells = [rng.choice([1, 1, 1.5, 3]) for _ in range(100)]
    machine.slowdown = lambda now: spells[int(now)] * (1 + rng.expovariate(5))
    kernel, twin = machine.function("kernel", 0.003), machine.function("twin", 0.005)
    assert assert_faster(kernel, twin, ratio=1.2) >= 1.2
    with pytest.raises(AssertionError):
        assert_faster(twin, twin, ratio=1.2)
