"""The agents of a batch of steps as one graph, in which no edge joins two steps.

Agent i of step b is node ``b * agents + i``. Edges are ``[2, edges]``: senders, then receivers.
"""

import torch
from torch import Tensor


def fixed_links(n_agents: int, *, between_agents: bool, self_loops: bool) -> Tensor:
    """The ``[2, edges]`` of one step, before distances and absences remove any."""
    adjacency = torch.full((n_agents, n_agents), between_agents).fill_diagonal_(self_loops)
    return adjacency.nonzero().T.contiguous()


def batch_edges(
    links: Tensor,
    steps: int,
    n_agents: int,
    *,
    present: Tensor | None = None,
    positions: Tensor | None = None,
    radius: float | None = None,
) -> Tensor:
    """Repeat `links` for each step, between agents that are present and at most `radius` apart.

    `present` is ``[steps, agents]`` and `positions` is ``[steps, agents, P]``.
    """
    first_nodes = n_agents * torch.arange(steps, device=links.device)
    edges = links.unsqueeze(1) + first_nodes.unsqueeze(-1)  # [2, steps, links]
    senders, receivers = links
    kept = None if present is None else present[:, senders] & present[:, receivers]
    if radius is not None and positions is not None:
        points = positions.detach()
        # The shortcut through a matrix product loses the digits that decide close calls.
        distances = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
        near = distances[:, senders, receivers] <= radius
        kept = near if kept is None else kept & near
    # Only selecting edges waits for the device, as their number depends on the data.
    return edges.flatten(1) if kept is None else edges[:, kept]


def edge_features(edges: Tensor, positions: Tensor | None, velocities: Tensor | None) -> Tensor:
    """``[edges, P + 1 + V]``: the sender's relative position, its distance, its relative velocity.

    `positions` is ``[nodes, P]`` and `velocities` is ``[nodes, V]``. One of them may be missing.
    """
    senders, receivers = edges
    parts = []
    if positions is not None:
        offsets = positions[senders] - positions[receivers]
        parts += [offsets, torch.linalg.vector_norm(offsets, dim=-1, keepdim=True)]
    if velocities is not None:
        parts.append(velocities[senders] - velocities[receivers])
    return torch.cat(parts, dim=-1)
