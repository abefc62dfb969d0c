"""Cutting collected steps into the sequences that recurrent networks train on."""

from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDictBase

from benchmarl.models.unrolling import START

TRAINED = ("collector", "mask")  # TorchRL's losses read this key too


@dataclass(frozen=True)
class Chunking:
    """A chunk is `burn_in` steps that warm the state up, then `length` steps to train on."""

    length: int
    burn_in: int

    @classmethod
    def of(cls, config: Any, on_policy: bool) -> "Chunking":
        steps = config._frames_per_iteration(on_policy) // config.n_envs_per_worker(on_policy)
        return cls(min(config.rnn_sequence_length or steps, steps), config.rnn_burn_in)

    def count(self, frames: int) -> int:
        return -(-frames // self.length)

    def cut(self, batch: TensorDictBase, carried: dict[str, Any]) -> TensorDictBase:
        """``[envs, T]`` steps as ``[chunks, burn_in + length]``. Each step is trained on once.

        The first chunks warm up on the previous batch's last steps, which `carried` keeps.
        """
        batch = batch.copy()
        batch.names = None
        steps, device = batch.shape[1], batch.get("is_init").device
        starts = torch.arange(0, steps, self.length, device=device).unsqueeze(-1)
        offsets = torch.arange(-self.burn_in, self.length, device=device)
        trained = (offsets >= 0) & (starts + offsets < steps)  # [chunks per env, chunk length]
        if self.burn_in:
            batch = torch.cat([self._earlier_steps(batch, carried.get("tail")), batch], dim=1)
            carried["tail"] = batch[:, -self.burn_in :].clone()
        index = (starts + offsets).clamp(max=steps - 1) + self.burn_in  # the last step pads
        # Only a chunk's first state is read, so the others are not gathered.
        first_states = batch.select(START, strict=False)[:, index[:, :1]]
        chunks = batch.exclude(START)[:, index]
        chunks.set(TRAINED, trained.expand(chunks.shape))
        return chunks.flatten(0, 1).update(first_states.flatten(0, 1).expand(-1, len(offsets)))

    def _earlier_steps(self, batch: TensorDictBase, tail: TensorDictBase | None) -> TensorDictBase:
        fits = tail is not None and tail.shape == (len(batch), self.burn_in)
        if tail is not None and fits and set(tail.keys(True, True)) == set(batch.keys(True, True)):
            return tail.to(batch.device)
        # Nothing came before. The batch opens with a reset, which undoes these stand-ins.
        return batch[:, :1].expand(len(batch), self.burn_in)


def with_start_states(batch: TensorDictBase, group: str, names: list[str]) -> TensorDictBase:
    """Move the states that the policy acted with to where a sequence looks for its first."""
    for name in names:
        batch.set((START, name), batch.get((group, name)))
    return batch.exclude(*((*when, group, name) for when in ((), ("next",)) for name in names))
