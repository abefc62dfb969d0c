"""Steps per second with random actions: the batched environment beside a plain loop.

Both sides step the same number of copies, and take turns on one core. Each draws actions in its
usual way as it goes, or both get actions that were drawn beforehand, which leaves the plain loop
nothing but the simulator. Run it on an idle machine.
"""

import argparse
import functools
import importlib
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarl.environments import task_from_env

# Each simulator's module, and the steps that each copy takes in one turn.
SIMULATORS = {
    "MPE spread": ("mpe2.simple_spread_v4", 100),
    "MAgent pursuit": ("magent2.environments.adversarial_pursuit_v4", 25),
}


def plain_loop(
    make: Callable[[], Any], copies: int, steps: int, state: bool, draws: bool
) -> Callable[[], None]:
    simulators, generator = [make() for _ in range(copies)], np.random.default_rng(0)
    for seed, simulator in enumerate(simulators):
        simulator.reset(seed=seed)
    agents = simulators[0].possible_agents
    sizes = [simulators[0].action_space(agent).n for agent in agents]
    drawn = generator.integers(sizes, size=(steps, copies, len(agents))).tolist()
    actions = [[dict(zip(agents, row, strict=True)) for row in step] for step in drawn]

    def run() -> None:
        for step in actions:
            for simulator, chosen in zip(simulators, step, strict=True):
                if draws:
                    chosen = {one: simulator.action_space(one).sample() for one in simulator.agents}
                simulator.step(chosen)
                if not simulator.agents:
                    simulator.reset()
                if state:
                    simulator.state()

    return run


def batched(
    make: Callable[[], Any], copies: int, steps: int, state: bool, draws: bool
) -> Callable[[], None]:
    env = task_from_env(make, use_state=state).get_env_fun(copies, False, 0, "cpu")()
    actions = [list(env.full_action_spec.rand().items(True, True)) for _ in range(steps)]
    current = env.reset()

    def run() -> None:
        nonlocal current
        for step in actions:
            for key, chosen in env.full_action_spec.rand().items(True, True) if draws else step:
                current.set(key, chosen)
            _, current = env.step_and_maybe_reset(current)

    return run


def seconds(run: Callable[[], None]) -> float:
    """Processor time, which other programs disturb less than the clock's."""
    started = time.process_time()
    run()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(
        "| Simulator | Actions | Global state | Plain loop | Batched | Share |\n" + "|---" * 6 + "|"
    )
    for name, (module, steps) in SIMULATORS.items():
        make = functools.partial(importlib.import_module(module).parallel_env)
        for draws, state in itertools.product((True, False), (False, True)):
            runs = [
                side(make, arguments.copies, steps, state, draws) for side in (plain_loop, batched)
            ]
            rounds = [[seconds(run) for run in runs] for _ in range(1 + arguments.repeats)][1:]
            theirs, ours = (
                steps * arguments.copies / statistics.median(times)
                for times in zip(*rounds, strict=True)
            )
            shares = [plain / own for plain, own in rounds]
            print(
                f"| {name} | {'drawn as it goes' if draws else 'drawn beforehand'} | "
                f"{'read' if state else 'not read'} | {theirs:,.0f} | {ours:,.0f} | "
                f"{statistics.median(shares):.0%} ({min(shares):.0%} to {max(shares):.0%}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
