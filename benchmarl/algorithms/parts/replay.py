"""A group's replay buffer."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import (
    LazyMemmapStorage,
    LazyTensorStorage,
    RandomSampler,
    RoundRobinWriter,
    SamplerWithoutReplacement,
    TensorDictReplayBuffer,
)
from torchrl.envs import Compose, Transform

from benchmarl._core.plain import copied_to
from benchmarl._core.randomness import derive_seed
from benchmarl.algorithms.parts.context import Context
from benchmarl.algorithms.parts.prioritised import ProportionalSampler
from benchmarl.algorithms.parts.updates import as_sequences
from benchmarl.errors import UsageError
from benchmarl.models.unrolling import START

# TorchRL announces each storage on the terminal, through the progress bar.
logging.getLogger("torchrl").addFilter(lambda line: "Initialized Lazy" not in line.getMessage())


def _rows(data: TensorDictBase, index: Tensor) -> Any:
    if not isinstance(data, TensorDict):
        return data.index_select(0, index) if torch.is_tensor(data) else data[index]
    entries = {key: _rows(value, index) for key, value in data.items()}
    shape = torch.Size((len(index), *data.batch_size[1:]))
    return TensorDict._new_unsafe(entries, batch_size=shape, device=data.device)


class GroupBuffer(TensorDictReplayBuffer):
    """Adds working priorities, and a state that holds only the filled rows without copying them."""

    @property
    def capacity(self) -> int:
        return self.storage.max_size

    def extend(self, tensordicts: TensorDictBase, **kwargs: Any) -> Tensor:
        if len(tensordicts) > self.capacity:  # else two rows would race for one slot
            tensordicts = tensordicts[-self.capacity :]
        if len(tensordicts) < self.capacity and isinstance(self.sampler, SamplerWithoutReplacement):
            self.empty()  # or rows of an earlier policy would stay among an on-policy batch's
        return super().extend(tensordicts, **kwargs)

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or len(self.transform) or not len(self):
            return super().sample(*args, **kwargs)
        # The learner's draw, without the locks and repeated indexing of the general one.
        index, info = self.sampler.sample(self.storage, self.batch_size)
        return _rows(self.storage._storage, index).update({**info, "index": index})

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        if not isinstance(self.sampler, ProportionalSampler):
            return super().update_tensordict_priority(data)
        error = data.get(self.priority_key, data.get("td_error", None))  # a team has one error
        if error is None:
            raise UsageError(
                f"Prioritised replay needs each transition's error, but the loss wrote no "
                f"{self.priority_key}. Write it, or turn "
                "experiment.off_policy_use_prioritized_replay_buffer off."
            )
        index = data.get("index")
        return self.update_priority(index.reshape(len(index), -1)[:, 0], error)

    def state_dict(self) -> dict[str, Any]:
        rows = self.storage[:] if len(self) else TensorDict()
        parts = (item for item in rows.items(True) if isinstance(item[1], TensorDictBase))
        return {
            "rows": _without_spare_capacity(rows.to_dict()),
            "batch_shapes": [(key, list(part.shape[1:])) for key, part in parts],
            "length": len(self),
            "capacity": self.capacity,
            "cursor": self.writer.state_dict()["_cursor"],
            "sampler": self.sampler.state_dict(),
            "generator": (self._rng.device.type, self._rng.get_state()),
            "transforms": self.transform.state_dict(),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        length, resized = state_dict["length"], state_dict["capacity"] != self.capacity
        self.empty()
        if length == 0 or (resized and isinstance(self.sampler, SamplerWithoutReplacement)):
            return  # the next on-policy batch replaces every row anyway
        rows = TensorDict(state_dict["rows"], [length])
        for key, shape in state_dict["batch_shapes"]:  # a group's entry has an agent dimension
            rows.get(key).batch_size = (length, *shape)
        self.storage.set(slice(0, length), rows)
        cursor = length % self.capacity if resized else state_dict["cursor"]
        self.writer.load_state_dict({"_cursor": cursor})
        self.sampler.load_state_dict(copied_to(state_dict["sampler"], self._rng.device))
        self.transform.load_state_dict(state_dict["transforms"])
        device_type, generator_state = state_dict["generator"]
        if device_type == self._rng.device.type:
            self._rng.set_state(generator_state.clone().cpu())


class ChunkBuffer(GroupBuffer):
    """Its items are ``[T]`` sequences. Of the recurrent states, it keeps only each one's first."""

    def extend(self, tensordicts: TensorDictBase, **kwargs: Any) -> Tensor:
        rows = tensordicts.exclude(START)
        rows.batch_size = rows.batch_size[:1]
        return super().extend(rows.update(tensordicts.select(START, strict=False)[:, 0]), **kwargs)

    def sample(self, *args: Any, **kwargs: Any) -> Any:
        drawn = super().sample(*args, **kwargs)
        as_sequences(drawn[0] if isinstance(drawn, tuple) else drawn)  # return_info gives a pair
        return drawn


def _without_spare_capacity(rows: Any) -> Any:
    """`torch.save` writes a view's whole storage. A slice of that is tight, and no copy."""
    if isinstance(rows, dict):
        return {key: _without_spare_capacity(value) for key, value in rows.items()}
    if not isinstance(rows, Tensor):
        return rows
    rows = rows.as_subclass(Tensor).contiguous()
    start = rows.storage_offset() * rows.element_size()
    return rows.new_empty(0).set_(
        rows.untyped_storage()[start : start + rows.nbytes], 0, rows.shape
    )


def make_buffer(
    context: Context,
    group: str,
    transforms: Sequence[Transform],
    disk_folder: Path,
    added_steps: int = 0,
) -> GroupBuffer:
    config, on_policy = context.config, context.on_policy
    on_disk = not on_policy and config.buffer_device == "disk"
    if on_policy:
        capacity, device = config._frames_per_iteration(on_policy), context.device
        capacity += added_steps * config.n_envs_per_worker(on_policy)
    else:
        capacity = config.replay_buffer_memory_size(on_policy)
        device = torch.device("cpu" if on_disk else config.buffer_device)
    batch_size = config.train_minibatch_size(on_policy)
    if chunking := context.chunking:
        rows = config.n_envs_per_worker(on_policy) if on_policy else 1  # each copy is cut apart
        capacity, batch_size = rows * chunking.count(capacity // rows), chunking.count(batch_size)
    if on_policy:
        sampler = SamplerWithoutReplacement()
    elif config.off_policy_use_prioritized_replay_buffer:
        exponents = {"alpha": config.off_policy_prb_alpha, "beta": config.off_policy_prb_beta}
        sampler = ProportionalSampler(capacity, device=device, **exponents)
    else:
        sampler = RandomSampler()
    if on_disk:
        storage = LazyMemmapStorage(capacity, scratch_dir=disk_folder, existsok=True)
    else:
        storage = LazyTensorStorage(capacity, device=device)
    return (ChunkBuffer if chunking else GroupBuffer)(
        storage=storage,
        sampler=sampler,
        writer=RoundRobinWriter(),  # the default one stores an index with every row
        batch_size=batch_size,
        priority_key=(group, "td_error"),
        transform=Compose(*transforms) if transforms else None,
        generator=torch.Generator(device).manual_seed(derive_seed(context.seed, "sampling", group)),
    )
