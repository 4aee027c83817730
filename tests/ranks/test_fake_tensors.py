import time
from types import SimpleNamespace

import torch

from stepjudge.ranks.dry_run.fake_tensors import FakeTensors

SPIN = 20_000_000  # Nanoseconds.


def spin():
    until = time.thread_time_ns() + SPIN
    while time.thread_time_ns() < until:
        pass


def test_the_clock_stands_still_inside_a_collective_and_counts_the_work_after_it():
    fakes, readings = FakeTensors(SimpleNamespace(note=lambda storage: None), None), []

    def collective(tensor):  # The journal's hooks read the clock as this does.
        readings.append(fakes.now())
        spin()
        readings.append(fakes.now())

    library = torch.library.Library("c10d", "FRAGMENT")
    library.define("slow_collective(Tensor tensor) -> ()")
    library.impl("slow_collective", collective, "CPU")
    tensor = torch.zeros(1)
    with fakes:
        torch.ops.c10d.slow_collective(tensor)
        spin()
        after = fakes.now()
    first, second = readings
    assert second - first == 1 and after - second > 0.9 * SPIN
