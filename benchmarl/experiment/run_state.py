"""What a checkpoint holds: the sum of the states of the experiment's parts."""

import dataclasses
import functools
import math
from collections import OrderedDict
from pathlib import Path
from typing import Any

from benchmarl._core.concealing import concealed, revealed
from benchmarl._core.formats import FORMAT_VERSION
from benchmarl.algorithms.parts.chunks import Chunking
from benchmarl.errors import CheckpointError
from benchmarl.experiment import fit
from benchmarl.experiment.policy_record import policy_probes, policy_record
from benchmarl.experiment.run_config import foreign_run
from benchmarl.experiment.transfer_fit import check_policy_fits

_COUNTERS = ("total_time", "total_frames", "n_iters_performed")


class RunState:
    def __init__(self, experiment: Any) -> None:
        self._experiment = experiment

    def capture(self) -> OrderedDict[str, Any]:
        experiment = self._experiment
        counters = {name: getattr(experiment, name) for name in _COUNTERS}
        counters["mean_return"] = (
            None if math.isnan(experiment.mean_return) else experiment.mean_return
        )
        state: OrderedDict[str, Any] = OrderedDict(format_version=FORMAT_VERSION, state=counters)
        for group, loss in experiment.losses.items():
            buffer = experiment.replay_buffers[group]
            is_kept = len(buffer) and not experiment.config.exclude_buffer_from_checkpoint
            state[f"loss_{group}"] = loss.state_dict()
            state[f"buffer_{group}"] = buffer.state_dict() if is_kept else None
        task = experiment.task.config
        state["collector"] = concealed(experiment.collector.state_dict(), task)
        state["run"] = {
            "settings": experiment._settings().describe(),
            **experiment._persistence.provenance.state_dict(experiment._settings()),
            "spaces": self._spaces(),
            "policy": self._policy_record,
            "probes": policy_probes(experiment),
            "learner": experiment._learner.state_dict(),
            "evaluator": concealed(experiment._evaluator.state_dict(), task),
            "logs": experiment.logger._state_dict(),
            "random": experiment._stream.state_dict(),
        }
        return state

    def restore(self, state: dict[str, Any], source: Path | None) -> list[str]:
        """Returns a sentence for each part that does not go on exactly as it was."""
        if "run" not in state:
            raise foreign_run(Path("The state"))
        experiment, run = self._experiment, state["run"]
        self._check_fit(state, source)
        for name in _COUNTERS:
            setattr(experiment, name, state["state"][name])
        mean_return = state["state"]["mean_return"]
        experiment.mean_return = math.nan if mean_return is None else mean_return
        if not experiment._evaluates_only:  # the collector's state holds the policy
            for group, loss in experiment.losses.items():
                loss.load_state_dict(state[f"loss_{group}"])
            experiment._learner.load_state_dict(run["learner"])
        for group, saved in self._buffers_to_load(state).items():
            experiment.replay_buffers[group].load_state_dict(saved)
        task = experiment.task.config
        experiment.collector.load_state_dict(revealed(state["collector"], task))
        experiment._evaluator.load_state_dict(revealed(run["evaluator"], task))
        experiment._stream.load_state_dict(run["random"])
        caveats = []
        if reason := experiment.collector.inexact_because:
            caveats.append(f"Starting fresh episodes in place of the open ones: {reason}.")
        if experiment.total_frames and self._replayed - self._buffers_to_load(state).keys():
            caveats.append("The checkpoint holds no replay buffer, so it starts empty.")
        return caveats

    def _check_fit(self, state: dict[str, Any], source: Path | None) -> None:
        """Refuse before any part has changed."""
        experiment, saved = self._experiment, state["run"]["settings"]
        settings = experiment._settings()
        fit.check_settings_fit(saved, settings)
        is_described = "groups" in state["run"].get("policy", ())
        if experiment._evaluates_only and source and is_described:
            check_policy_fits(state, source, experiment)
            return
        for group, loss in experiment.losses.items():
            fit.check_weights_fit(state.get(f"loss_{group}"), loss, group, saved, settings)
        for group, stored in self._buffers_to_load(state).items():
            fit.check_spaces_fit(state["run"]["spaces"], self._spaces(), saved, settings)
            capacity, chunking = experiment.config.off_policy_memory_size, self._chunking
            length = chunking.length if chunking else 1
            if group in self._replayed and stored.get("length", 0) > -(-capacity // length):
                raise CheckpointError(
                    f"experiment.off_policy_memory_size is {capacity}, but the checkpoint's "
                    f"buffer holds {stored['length'] * length} frames."
                )

    def _buffers_to_load(self, state: dict[str, Any]) -> dict[str, Any]:
        experiment = self._experiment
        # The next on-policy batch replaces every row, so an old one matters only if it fits.
        outdated = not self._replayed and state["run"]["spaces"] != self._spaces()
        if experiment._evaluates_only or outdated:
            return {}
        saved = {group: state.get(f"buffer_{group}") for group in experiment.replay_buffers}
        return {group: one for group, one in saved.items() if one is not None}

    @property
    def _replayed(self) -> set[str]:
        experiment = self._experiment
        return experiment.replay_buffers.keys() & experiment.algorithm._context.off_policy_groups

    @property
    def _chunking(self) -> Chunking | None:
        return self._experiment.algorithm._context.chunking

    @functools.cached_property
    def _policy_record(self) -> dict[str, Any]:
        return policy_record(self._experiment)

    def _spaces(self) -> dict[str, Any]:
        experiment = self._experiment
        specs = (experiment.observation_spec, experiment.action_spec, experiment.state_spec)
        chunks: dict[str, Any] = (
            {"chunks": dataclasses.asdict(self._chunking)} if self._chunking else {}
        )
        return chunks | {
            str(key): list(leaf.shape)
            for spec in specs
            if spec is not None
            for key, leaf in spec.items(True, True)
        }
