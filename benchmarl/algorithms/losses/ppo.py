"""Proximal policy optimisation (Schulman et al. 2017)."""

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor

from benchmarl.algorithms.losses.base import GroupLoss
from benchmarl.algorithms.parts.distributions import entropy_of
from benchmarl.environments.specs import GroupSpec
from benchmarl.ops import policy_gradient
from benchmarl.ops.reductions import distance, explained_variance, standardised, weighted_mean


class PpoLoss(GroupLoss):
    """Needs ``advantage`` and ``value_target``, each ``[..., agents, 1]``, in the batch."""

    def __init__(
        self,
        group: GroupSpec,
        actor: TensorDictModuleBase,
        critic: TensorDictModuleBase,
        *,
        clip_epsilon: float,
        entropy_coeff: float,
        critic_coeff: float,
        distance_name: str,
    ) -> None:
        super().__init__(group)
        self.actor_network, self.critic_network = actor, critic
        self.clip_epsilon, self.distance_name = clip_epsilon, distance_name
        self.entropy_coeff, self.critic_coeff = entropy_coeff, critic_coeff
        self.normalize_advantage = False  # over each minibatch; subclasses set it as on TorchRL's
        own = [(group.name, name) for name in ("action", "log_prob", "advantage", "value_target")]
        self._reads([*actor.in_keys, *critic.in_keys, *own])

    def _terms(self, data: TensorDictBase, weight: Tensor | None) -> dict[str, Tensor]:
        agents = data.get(self.group.name)
        action, old_log_prob = agents.get("action"), agents.get("log_prob")
        advantage, target = (agents.get(key).squeeze(-1) for key in ("advantage", "value_target"))
        if self.normalize_advantage:
            advantage = standardised(advantage, weight)

        policy = self.actor_network.get_dist(data)
        log_prob = policy.log_prob(action)
        ratio = policy_gradient.probability_ratio(log_prob, old_log_prob)
        gain = policy_gradient.clipped_surrogate(ratio, advantage, epsilon=self.clip_epsilon)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.entropy_coeff != 0):
            entropy = weighted_mean(entropy_of(policy), weight)

        value = self.critic_network(data).get((self.group.name, "state_value")).squeeze(-1)
        value_error = weighted_mean(distance(value, target, self.distance_name), weight)
        losses = {
            "loss_objective": -weighted_mean(gain, weight),
            "loss_entropy": -self.entropy_coeff * entropy,
            "loss_critic": self.critic_coeff * value_error,
        }
        with torch.no_grad():
            clipped = (ratio - 1).abs() > self.clip_epsilon
            return losses | {
                "entropy": entropy.detach(),
                "clip_fraction": weighted_mean(clipped.float(), weight),
                "kl_approx": weighted_mean(old_log_prob - log_prob, weight),
                "explained_variance": explained_variance(value, target, weight),
                "ESS": policy_gradient.effective_sample_share(ratio, weight),
            }
