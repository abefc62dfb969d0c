"""What the built-in models share. In `Model` it could clash with users' own names."""

import inspect
from collections.abc import Sequence

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor

from benchmarl._core.settings import check_arguments
from benchmarl.errors import UsageError
from benchmarl.models.base import Model


class BuiltInModel(Model):
    def __init__(self, *values: object, **placement: object) -> None:
        check_arguments(type(self), placement, list(inspect.signature(Model.__init__).parameters))
        super().__init__(*values, **placement)  # type: ignore[arg-type]

    @property
    def _section(self) -> str:
        """How messages name its settings."""
        return "critic_model" if self.is_critic else "model"

    @property
    def _choice(self) -> str:
        """How the command line puts another model in its place."""
        return "model@critic_model" if self.is_critic else "model"

    @property
    def _joins_agents(self) -> bool:
        return self.centralised and self.input_has_agent_dim

    @property
    def _output_width(self) -> int:
        return self.output_leaf_spec.shape[-1]

    def _perform_checks(self) -> None:
        super()._perform_checks()
        if self.output_has_agent_dim and self.output_leaf_spec.shape[-2:-1] != (self.n_agents,):
            raise UsageError(
                f"{type(self).__name__}'s output must have shape ({self.n_agents}, features)."
            )

    @staticmethod
    def _joined(data: TensorDictBase, keys: Sequence[NestedKey], feature_dims: int = 1) -> Tensor:
        """The entries as floats, with their last `feature_dims` flattened and joined."""
        parts, kind = [data.get(key) for key in keys], torch.get_default_dtype()
        if feature_dims > 1:
            parts = [part.flatten(-feature_dims) for part in parts]
        parts = [part if part.dtype == kind else part.to(kind) for part in parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)
