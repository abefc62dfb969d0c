"""The batched environment."""

import collections
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import EnvBase

from benchmarl._core.randomness import derive_seed
from benchmarl.environments.batched.copies import Copies, FinalInfos, Recording
from benchmarl.environments.batched.infos import FinalInfo, episode_figures
from benchmarl.environments.batched.layout import Arrays, Options
from benchmarl.environments.batched.workers import Workers
from benchmarl.ops.reductions import zero_absent
from benchmarl.utils import DEVICE_TYPING

_MOST_FINAL_INFOS = 10_000  # nobody takes those of an evaluation environment


class BatchedEnv(EnvBase):
    """`num_envs` copies of the simulator that `factory` builds, here or in `workers` processes.

    An episode's seed derives from the environment's seed, the copy and the episode's number.
    """

    def __init__(
        self,
        factory: Callable[[], Any],
        options: Options | None = None,
        *,
        num_envs: int,
        seed: int | None = None,
        device: DEVICE_TYPING = "cpu",
        workers: int = 0,
    ) -> None:
        super().__init__(device=device, batch_size=(num_envs,))
        self._set_seed(seed)
        seeds = [derive_seed(self._root_seed, "build", copy) for copy in range(num_envs)]
        arguments = (factory, seeds, options or Options())
        self.copies = Workers(*arguments, min(workers, num_envs)) if workers else Copies(*arguments)
        self.is_closed = False
        layout = self.layout = self.copies.layout
        self.group_map = {group.name: list(map(str, group.agents)) for group in layout.groups}
        self.can_render = layout.can_render
        for kind, spec in layout.specs().items():
            setattr(self, f"full_{kind}_spec_unbatched", spec.to(self.device))
        self.final_infos: FinalInfos = [None] * num_envs  # of the episodes that the last step ended
        self._ended: collections.deque[FinalInfo] = collections.deque(maxlen=_MOST_FINAL_INFOS)
        self._action_keys_flat = [key for group in layout.groups for key in group.branches]
        self._played: list[list[Arrays]] = [[] for _ in range(num_envs)]
        self._latest = layout.zeros(num_envs)

    @property
    def simulators(self) -> list[Any]:
        """The copies that live in this process."""
        players = self.copies.players if isinstance(self.copies, Copies) else []
        return [player.adapter.simulator for player in players]

    def render(self, mode: str = "rgb_array") -> Any:
        """A frame of copy 0."""
        return self.copies.render()

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed and "copies" in vars(self):
            self.is_closed = True
            self.copies.close()

    def take_final_info_means(self) -> dict[str, float]:
        """Means over the episodes that ended since the last call. A missing entry counts as 0."""
        figures = episode_figures(list(self._ended), self.layout.members)
        self._ended.clear()
        names = dict.fromkeys(name for one in figures for name in one)
        return {name: sum(one.get(name, 0.0) for one in figures) / len(figures) for name in names}

    def open_episode(self) -> list[dict[str, Any]]:
        """What `replay` needs to bring each copy back to now."""
        return [
            {
                "episode": self._episodes[copy],
                "seed": self._root_seed,
                "actions": [
                    torch.from_numpy(np.array([actions[key][copy] for actions in played]))
                    for key in self._action_keys_flat
                ],
                "seen": self._fingerprint(copy),
            }
            for copy, played in enumerate(self._played)
        ]

    def replay(self, episodes: Sequence[dict[str, Any]]) -> list[bool]:
        """Play the open episodes again. For each copy, whether it ends on the same observation."""
        self._root_seed = episodes[0]["seed"]
        self._episodes = [one["episode"] for one in episodes]
        recordings: list[Recording] = []
        for copy, one in enumerate(episodes):
            columns = [actions.cpu().numpy()[:, None] for actions in one["actions"]]  # [T, 1, ...]
            steps = [
                dict(zip(self._action_keys_flat, step, strict=False))
                for step in zip(*columns, strict=True)
            ]
            recordings.append((self._episode_seed(copy), steps))
            self._played[copy] = [
                {k: np.broadcast_to(a, (len(episodes), *a.shape[1:])) for k, a in step.items()}
                for step in steps
            ]
        arrays = self.copies.replay(recordings)
        if arrays is None:
            return [False] * len(episodes)
        self._latest = arrays
        return [self._fingerprint(copy) == one["seen"] for copy, one in enumerate(episodes)]

    def _set_seed(self, seed: int | None) -> None:
        self._root_seed = seed or 0
        self._episodes = [-1] * self.batch_size[0]

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        flags = None if tensordict is None else tensordict.get("_reset", None)
        starting = np.ones(self.batch_size, bool) if flags is None else flags.cpu().numpy().ravel()
        seeds: list[int | None] = [None] * len(starting)
        for copy in np.flatnonzero(starting).tolist():
            self._episodes[copy] += 1
            self._played[copy], seeds[copy] = [], self._episode_seed(copy)
        arrays = self.copies.reset(seeds)
        if not starting.all():
            for key, array in arrays.items():
                array[~starting] = self._latest[key][~starting]
        self._latest = arrays
        return self._as_tensordict({k: one for k, one in arrays.items() if k[1:] != ("reward",)})

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = {
            key: tensordict.get(key).detach().cpu().numpy().copy() for key in self._action_keys_flat
        }
        for played in self._played:
            played.append(actions)
        self._latest, self.final_infos = self.copies.step(actions)
        self._ended.extend(info for info in self.final_infos if info is not None)
        return self._as_tensordict(self._latest)

    def _step_proc_data(self, after: TensorDictBase) -> TensorDictBase:
        """TorchRL would reshape rewards and fill in flags, which the layout has settled."""
        return after

    def _post_step_mdp_hooks(
        self, step: TensorDictBase, following: TensorDictBase
    ) -> tuple[TensorDictBase, TensorDictBase]:
        return step, self.cleared(following)

    def cleared(self, following: TensorDictBase) -> TensorDictBase:
        """A finished agent's last observation stays under ``next``, out of the following step."""
        goes_on = ~self._latest[("done",)][..., None]
        for name in self.group_map:
            if (self._latest[name, "done"] & goes_on).any():
                present = following.get((name, "mask"))
                for key in self.layout.fields:
                    if key[0] == name and (slots := following.get(key, None)) is not None:
                        following.set(key, zero_absent(slots, present))
        return following

    def _as_tensordict(self, arrays: Arrays) -> TensorDictBase:
        nested: dict[str, Any] = {}
        for key, array in arrays.items():
            node = nested
            for name in key[:-1]:
                node = node.setdefault(name, {})
            node[key[-1]] = torch.from_numpy(array)
        for name, agents in self.group_map.items():
            shape = (*self.batch_size, len(agents))
            nested[name] = TensorDict(nested[name], shape, device=self.device)
        return TensorDict(nested, self.batch_size, device=self.device)

    def _episode_seed(self, copy: int) -> int:
        return derive_seed(self._root_seed, copy, self._episodes[copy])

    def _fingerprint(self, copy: int) -> str:
        """Of all that the copy shows, apart from its info, which may hold a clock."""
        digest = hashlib.sha256()
        for key, array in self._latest.items():
            if key[1:2] != ("info",):
                digest.update(array[copy].tobytes())
        return digest.hexdigest()
