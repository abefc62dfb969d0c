"""Train on the toy tasks and print the expected answer beside what each seed finds.

The tests run every check with one seed.
"""

import argparse
import contextlib
import dataclasses
import functools
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type

from benchmarl.algorithms import AlgorithmConfig, MasacConfig, algorithm_config_registry
from benchmarl.environments import TaskClass, ToyTask
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import GruConfig, LstmConfig, MlpConfig, ModelConfig

Finding = tuple[str, bool]  # what was found, and whether that is the expected answer


@dataclasses.dataclass
class Check:
    name: str
    expected: str
    run: Callable[[int], Finding]


def train(
    task: TaskClass,
    algorithm: AlgorithmConfig,
    seed: int,
    model: ModelConfig | None = None,
    **settings: Any,
) -> Experiment:
    """2x32 networks and 15,000 frames, unless the settings say otherwise."""
    usual = {
        "max_n_frames": 15_000,
        "lr": 3e-3,
        "on_policy_collected_frames_per_batch": 1000,
        "on_policy_n_envs_per_worker": 100,
        "on_policy_n_minibatch_iters": 5,
        "on_policy_minibatch_size": 250,
        "off_policy_collected_frames_per_batch": 1000,
        "off_policy_n_envs_per_worker": 100,
        "off_policy_n_optimizer_steps": 40,
        "off_policy_memory_size": 15_000,
        "polyak_tau": 0.05,
        "evaluation": False,
        "evaluation_episodes": 200,
        "checkpoint_at_end": False,
        "loggers": [],
    }
    quiet = io.StringIO()
    with tempfile.TemporaryDirectory() as folder:
        config = ExperimentConfig(**{**usual, **settings}, save_folder=folder)
        experiment = Experiment(task, algorithm, model or MlpConfig([32, 32]), seed, config)
        with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
            experiment.run()
    return experiment


def greedy_rewards(experiment: Experiment) -> Tensor:
    """``[episodes, T, ...]`` rewards of the policy without exploration."""
    env = experiment.test_env
    with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
        return env.rollout(experiment.max_steps, experiment.policy)["next", env.reward_key]


def identity(algorithm: AlgorithmConfig, continuous: bool, prioritised: bool, seed: int) -> Finding:
    experiment = train(
        ToyTask.IDENTITY.get_from_yaml(),
        algorithm,
        seed,
        gamma=0.4,
        # Without them, MADDPG's actor follows the untrained critic until its tanh saturates.
        off_policy_init_random_frames=5000,
        prefer_continuous_actions=continuous,
        off_policy_use_prioritized_replay_buffer=prioritised,
    )
    reward = greedy_rewards(experiment).mean().item()
    return (f"{-reward:.4f}", -reward < 0.03) if continuous else (f"{reward:.1%}", reward > 0.97)


def identity_checks() -> Iterator[Check]:
    variants = {name: config() for name, config in sorted(algorithm_config_registry.items())}
    variants["masac-decoupled"] = MasacConfig(coupled_discrete_values=False)
    for name, algorithm in variants.items():
        modes = [False] * algorithm.supports_discrete_actions()
        modes += [True] * (algorithm.supports_continuous_actions() and "decoupled" not in name)
        for continuous in modes:
            for prioritised in (False,) if algorithm.on_policy() else (False, True):
                mode = "continuous" if continuous else "discrete"
                yield Check(
                    f"identity/{name}/{mode}" + "/prioritised" * prioritised,
                    "squared error under 0.03" if continuous else "over 97% right",
                    functools.partial(identity, algorithm, continuous, prioritised),
                )


def two_step_values(algorithm: str, seed: int) -> tuple[Tensor, float]:
    """The team's value ``[stage, first action, second action]``, and the greedy return."""
    experiment = train(
        ToyTask.TWO_STEP.get_from_yaml(),
        algorithm_config_registry[algorithm](),
        seed,
        exploration_eps_init=1.0,
        exploration_eps_end=1.0,
        off_policy_n_optimizer_steps=100,
        off_policy_train_batch_size=512,
    )
    stage, first, second = torch.cartesian_prod(*map(torch.arange, (3, 2, 2))).T
    state = torch.eye(3)[stage]
    observation = torch.cat([state[:, None].expand(-1, 2, -1), torch.eye(2).expand(12, 2, 2)], -1)
    agents = TensorDict(observation=observation, batch_size=(12, 2))
    loss = experiment.losses["agents"]
    with torch.no_grad():
        data = loss.local_value_network(TensorDict(state=state, agents=agents, batch_size=(12,)))
        joint_action = torch.stack([first, second], dim=-1).unsqueeze(-1)
        chosen = data["agents", "action_value"].gather(-1, joint_action)
        team = loss.mixer_network(data.set(("agents", "chosen_action_value"), chosen))
    score = greedy_rewards(experiment).sum(1).mean().item()
    return team["chosen_action_value"].view(3, 2, 2), score


def two_step_qmix(seed: int) -> Finding:
    values, score = two_step_values("qmix", seed)
    near = torch.allclose(values[0], torch.tensor([[6.93] * 2, [7.92] * 2]), atol=0.1)
    return f"{rounded(values[0, :, 0])}, return {score:g}", near and score == 8


def two_step_vdn(seed: int) -> Finding:
    values, score = two_step_values("vdn", seed)
    near = torch.allclose(values[2], torch.tensor([[-1.5, 2.5], [2.5, 6.5]]), atol=0.3)
    return f"{rounded(values[2])}, return {score:g}", near and score == 7


def memory(algorithm: str, model: ModelConfig, seed: int) -> Finding:
    task = ToyTask.MEMORY.get_from_yaml()
    experiment = train(task, algorithm_config_registry[algorithm](), seed, model, gamma=0.9)
    right = greedy_rewards(experiment).sum(1).mean().item()
    return f"{right:.1%}", right > 0.95 if model.is_rnn else abs(right - 0.5) < 0.1


def memory_checks() -> Iterator[Check]:
    small: dict[str, Any] = {"hidden_size": 32, "mlp_num_cells": [32]}
    models = {"gru": GruConfig(**small), "lstm": LstmConfig(**small), "mlp": MlpConfig([32, 32])}
    for algorithm in ("mappo", "qmix"):
        for name, model in models.items():
            expected = "over 95% right" if model.is_rnn else "chance: 40% to 60% right"
            run = functools.partial(memory, algorithm, model)
            yield Check(f"memory/{algorithm}/{name}", expected, run)


def rounded(values: Tensor) -> list[Any]:
    return values.double().round(decimals=2).tolist()


def all_checks() -> list[Check]:
    return [
        *identity_checks(),
        *memory_checks(),
        Check("two_step/qmix", "first state [6.93, 7.92] within 0.1, return 8", two_step_qmix),
        Check("two_step/vdn", "B [[-1.5, 2.5], [2.5, 6.5]] within 0.3, return 7", two_step_vdn),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the checks whose name has this")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    all_hold = True
    print("| Check | Expected | Seeds that hold | Found |\n|---|---|---|---|")
    for check in all_checks():
        if arguments.only in check.name:
            found, holds = zip(*map(check.run, range(arguments.seeds)), strict=True)
            all_hold &= sum(holds) >= 0.8 * len(holds)
            tally = f"{sum(holds)} of {len(holds)}"
            print(f"| {check.name} | {check.expected} | {tally} | {'; '.join(found)} |", flush=True)
    raise SystemExit(not all_hold)


if __name__ == "__main__":
    main()
