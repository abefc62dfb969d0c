"""Playing one step to find what spaces do not declare: the state, the info, and masks in it."""

import dataclasses
import warnings
from collections.abc import Mapping

import numpy as np

from benchmarl.environments.batched.actions import NO_BOUND, Choice
from benchmarl.environments.batched.adapters import Adapter
from benchmarl.environments.batched.infos import numbers_in
from benchmarl.environments.batched.layout import Arrays, Layout, Options, layout_from_spaces
from benchmarl.environments.batched.observations import Leaf
from benchmarl.environments.batched.player import Player, seed_globals, state_array, unusable_state
from benchmarl.environments.batched.spaces import MASK


def find_layout(adapter: Adapter, options: Options) -> Layout:
    layout = layout_from_spaces(adapter, options)
    seed_globals(0)
    first = adapter.reset(0)
    state = _state_leaf(adapter, options) if options.use_state else None
    layout = _with_info(layout, first.infos)

    player, arrays = Player(adapter, layout, knows_masks=False), layout.zeros(1)
    player.reset(0, arrays, 0)
    player.step(legal_actions(layout, arrays), layout.zeros(1), 0)
    late = tuple(one.name for one in layout.groups if first.living.isdisjoint(one.agents))
    layout = _with_info(layout, player.outcome.infos)
    return dataclasses.replace(layout, state=state, late_groups=late)


def _with_info(layout: Layout, infos: Mapping) -> Layout:
    # One mask is enough for every group, since some agents may not have joined yet.
    masked = any(isinstance(info, Mapping) and MASK in info for info in infos.values())
    groups = []
    for group in layout.groups:
        names = {name for agent in group.agents for name in numbers_in(infos.get(agent))}
        found = tuple(sorted({*names, *group.info_names}))
        in_info = group.mask_in_info or masked
        groups.append(dataclasses.replace(group, info_names=found, mask_in_info=in_info))
    return dataclasses.replace(layout, groups=tuple(groups))


def _state_leaf(adapter: Adapter, options: Options) -> Leaf | None:
    read = adapter.state_reader()
    try:
        state = None if read is None else read()
        if state is None:
            return None
        array = state_array(state)
        array.astype(np.float32)
    except NotImplementedError:
        return None
    except Exception as error:
        # PettingZoo's wrappers call `state` even where a game, such as rps, keeps data under it.
        if isinstance(error, TypeError) and str(error).endswith("object is not callable"):
            game = getattr(adapter.simulator, "unwrapped", adapter.simulator)
            if not callable(getattr(game, "state", read)):
                return None
        if options.strict:
            raise unusable_state(error) from error
        warnings.warn(f"There is no global state, because state() raised {error!r}.", stacklevel=1)
        return None
    is_image = array.dtype == np.uint8 and array.ndim > 1
    return Leaf((options.state_key,), (), array.shape, np.uint8 if is_image else np.float32)


def legal_actions(
    layout: Layout, arrays: Arrays, generator: np.random.Generator | None = None
) -> Arrays:
    """For one copy: drawn uniformly, or without a `generator` the first choice and zeros."""
    actions: Arrays = {}
    for group in layout.groups:
        shape = (1, len(group.agents))
        for key, branch in group.branches.items():
            if isinstance(branch, Choice):
                legal = arrays.get(group.key(MASK, branch.name), np.ones((*shape, branch.n)))
                liking = 1 + generator.random(legal.shape) if generator else 1
                actions[key] = (legal * liking).argmax(-1)
            elif generator:
                middle = np.clip(0, branch.low, branch.high)
                is_bounded = np.maximum(np.abs(branch.low), np.abs(branch.high)) < NO_BOUND
                low, high = np.where(
                    is_bounded, [branch.low, branch.high], [middle - 1, middle + 1]
                )
                actions[key] = generator.uniform(low, high, (*shape, len(low)))
            else:
                actions[key] = np.zeros((*shape, len(branch.low)))
    return actions
