"""Turning a collected batch into updates."""

import copy
from typing import Any

import torch
from tensordict import NestedKey, TensorDictBase
from tensordict.nn import TensorDictSequential
from torch import Tensor

from benchmarl._core import ranks
from benchmarl._core.plain import from_plain, to_plain
from benchmarl.algorithms.parts.chunks import with_start_states
from benchmarl.algorithms.parts.inputs import PreparedPolicy
from benchmarl.algorithms.parts.prioritised import ProportionalSampler
from benchmarl.algorithms.parts.updates import Update
from benchmarl.experiment.compiled_loss import CompiledLosses
from benchmarl.experiment.descent import descend
from benchmarl.experiment.finite import check_training
from benchmarl.experiment.objectives import ObjectiveCheck
from benchmarl.experiment.optimizers import follow_schedule, optimizer_state, restore_optimizer
from benchmarl.experiment.update_log import UpdateLog, scalars_of
from benchmarl.models.unrolling import unrolling
from benchmarl.ops.schedules import linear_schedule


class Learner:
    """Trains one group at a time.

    It looks up losses, optimizers, buffers and updaters on the experiment at each use, because
    callbacks replace them.
    """

    def __init__(self, experiment: Any) -> None:
        self._experiment = experiment
        self._compiled = CompiledLosses(torch.device(experiment.config.train_device))
        self._checks = {
            one: ObjectiveCheck(one, named) for one, named in experiment.optimizers.items()
        }

    def train(self, group: str, batch: TensorDictBase) -> TensorDictBase:
        """Store the batch and update. Returns the logged values, one row per update."""
        experiment = self._experiment
        self._store(group, batch)
        self._anneal_importance_weights(group)
        config = experiment.config
        frames_before = experiment.total_frames - batch.numel() * ranks.count()
        optimizers = experiment.optimizers[group]
        rates = follow_schedule(optimizers, config, frames_before, experiment.on_policy)
        chunking = experiment.algorithm._context.chunking
        log = UpdateLog()
        with unrolling(burn_in=chunking.burn_in if chunking else 0):
            for update in experiment.algorithm._plan_updates(group):
                log.add(self._update(group, update))
        ranks.copy_from_first(experiment.losses[group].buffers())  # such as batch statistics
        metrics = log.table()
        for key, value in scalars_of(rates | experiment._preparation.metrics(group)).items():
            metrics.set(key, value.expand(metrics.shape))
        check_training(group, metrics, experiment.total_frames)
        return metrics

    def advance_exploration(self, group: str, frames: int) -> None:
        last = self._experiment.group_policies[group]
        last = last.policy if isinstance(last, PreparedPolicy) else last
        while not hasattr(last, "step") and isinstance(last, TensorDictSequential):
            last = last[-1]
        if hasattr(last, "step"):
            last.step(frames)

    def _is_on_policy(self, group: str) -> bool:
        return group not in self._experiment.algorithm._context.off_policy_groups

    def _store(self, group: str, batch: TensorDictBase) -> None:
        experiment, buffer = self._experiment, self._experiment.replay_buffers[group]
        others = [other for other in experiment.group_map if other != group]
        unseen = [] if experiment.algorithm._sees_other_groups(group) else others
        dropped = [("info",), *((one, "info") for one in experiment.group_map), *zip(unseen)]
        foreign = [(*when, *key) for when in ((), ("next",)) for key in dropped]
        batch = batch.exclude(*foreign).copy().to(experiment.config.train_device)
        algorithm, chunking = experiment.algorithm, experiment.algorithm._context.chunking
        if chunking:
            state = experiment.model_config._member(group).get_model_state_spec()
            batch = with_start_states(batch, group, list(state.keys()))
        if self._is_on_policy(group):
            batch = experiment._preparation.apply(batch, group)
        batch = algorithm.process_batch(group, batch)
        batch = batch.exclude(*self._keys_to_drop(group))
        rows = chunking.cut(batch, algorithm._carried(group)) if chunking else batch.reshape(-1)
        buffer.extend(rows.to(getattr(buffer.storage, "device", None) or "cpu"))

    def _keys_to_drop(self, group: str) -> list[NestedKey]:
        experiment, buffer = self._experiment, self._experiment.replay_buffers[group]
        unused = experiment.algorithm._unused_keys(group)
        if len(buffer):  # the first batch fixed the buffer's entries
            stored = buffer.storage[:1]
            return [key for key in unused if stored.get(key, None) is None]
        may_read_anything = len(buffer.transform) or experiment._listens_to("on_train_step")
        return [] if may_read_anything else unused

    def _anneal_importance_weights(self, group: str) -> None:
        experiment, config = self._experiment, self._experiment.config
        sampler = experiment.replay_buffers[group].sampler
        if isinstance(sampler, ProportionalSampler) and config.off_policy_prb_beta_end is not None:
            sampler.beta = linear_schedule(
                experiment.total_frames,
                start=config.off_policy_prb_beta,
                end=config.off_policy_prb_beta_end,
                horizon=config.get_max_n_frames(experiment.on_policy),
            )

    def _update(self, group: str, update: Update) -> dict[Any, Tensor]:
        experiment = self._experiment
        buffer, optimizers = experiment.replay_buffers[group], experiment.optimizers[group]
        minibatch = update.batch.to(experiment.config.train_device)
        if not self._is_on_policy(group):  # old transitions get today's statistics
            minibatch = experiment._preparation.apply(minibatch, group)
        logged: dict[Any, Tensor] = {}
        for piece, share in update.microbatches or [(minibatch, None)]:
            losses = self._losses_on(piece, group)
            for key, value in scalars_of(losses).items():
                logged[key] = value if share is None else logged.get(key, 0.0) + share * value
            losses = experiment.algorithm.process_loss_vals(group, losses)
            self._checks[group](losses, optimizers)
            terms = {
                name: term for name in optimizers if (term := losses.get(name, None)) is not None
            }
            torch.autograd.backward(list(terms.values()), [share] * len(terms))
        # A step clears its gradients, so a shared weight moves in the first only.
        for name in terms:
            logged[f"grad_norm_{name}"] = descend(optimizers[name], experiment.config)
        buffer.update_tensordict_priority(minibatch)
        if (updater := experiment.target_updaters[group]) is not None:
            updater.step()
        for extra in experiment._notify("on_train_step", minibatch, group):
            logged.update(scalars_of(extra))
        return logged

    def _losses_on(self, minibatch: TensorDictBase, group: str) -> TensorDictBase:
        loss, compiles = self._experiment.losses[group], self._experiment.config.compile_update
        return self._compiled(loss, minibatch) if compiles else loss(minibatch)

    def state_dict(self) -> dict[str, Any]:
        experiment = self._experiment
        return {
            "optimizers": {
                group: {name: optimizer_state(optimizer) for name, optimizer in named.items()}
                for group, named in experiment.optimizers.items()
            },
            "target_updaters": {
                group: updater.state_dict()
                for group, updater in experiment.target_updaters.items()
                if hasattr(updater, "state_dict")
            },
            "preparation": experiment._preparation.state_dict(),
            "carried": {
                group: to_plain(experiment.algorithm._carried(group)) for group in experiment.losses
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Parts that a callback added, now or then, may be on one side only."""
        for group, named in self._experiment.optimizers.items():
            for name in named.keys() & state["optimizers"].get(group, {}).keys():
                restore_optimizer(named[name], state["optimizers"][group][name])
        for group, updater in self._experiment.target_updaters.items():
            if updater is not None and group in state["target_updaters"]:
                updater.load_state_dict(state["target_updaters"][group])
        if "preparation" in state:
            self._experiment._preparation.load_state_dict(state["preparation"])
        for group, saved in state.get("carried", {}).items():
            carried = self._experiment.algorithm._carried(group)
            carried.clear()
            carried.update(from_plain(copy.deepcopy(saved)))
