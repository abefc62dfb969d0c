"""With equal weights and batch, each loss and its gradients equal TorchRL's own."""

import copy
import itertools
import operator

import pytest
import torch
from tensordict.nn import TensorDictSequential
from torchrl import objectives
from torchrl.modules import IndependentNormal, ProbabilisticActor, QMixer, QValueModule, TanhNormal
from torchrl.objectives.multiagent import QMixerLoss
from torchrl.objectives.value import GAE

from benchmarl.algorithms import algorithm_config_registry
from tests.support import make, training_batch

GAMMA = 0.9
pytestmark = [
    pytest.mark.parametrize("weighted", [False, True], ids=["uniform", "weighted"]),
    pytest.mark.parametrize("shared", [True, False], ids=["shared", "per-agent"]),
]


def keys(*names, **renamed):
    return {**{name: ("agents", name) for name in names}, **renamed}


OUTCOMES = keys("action", "reward", "done", "terminated")


def build(name, continuous, shared, weighted, **settings):
    """Our loss with random weights everywhere, so that targets differ from their sources."""
    config = algorithm_config_registry[name]
    if config().has_critic():
        settings["share_param_critic"] = shared
    experiment = make(
        config(**settings),
        "vmas/balance",
        gamma=GAMMA,
        prefer_continuous_actions=continuous,
        share_policy_params=shared,
        on_policy_collected_frames_per_batch=24,
        off_policy_collected_frames_per_batch=24,
    )
    batch = training_batch(experiment)
    assert 0 < batch["next", "terminated"].sum() < len(batch)
    if weighted:
        batch["priority_weight"] = torch.rand(len(batch)) + 0.1
    with torch.no_grad():
        for weight in experiment.losses["agents"].parameters():
            weight += 0.1 * torch.randn_like(weight)
    return experiment, experiment.losses["agents"], batch


def torchrl_actor(experiment, squashed=True):
    """Our network under TorchRL's own distributions."""
    network = copy.deepcopy(experiment.losses["agents"].actor_network.module[:-1])
    spec = experiment.action_spec["agents", "action"]
    distribution, parameters, bounds = torch.distributions.Categorical, keys("logits"), {}
    if experiment.continuous_actions:
        distribution, parameters = (
            TanhNormal if squashed else IndependentNormal,
            keys("loc", "scale"),
        )
        bounds = {"low": spec.space.low, "high": spec.space.high} if squashed else {}
    return ProbabilisticActor(
        TensorDictSequential(*network),
        in_keys=parameters,
        out_keys=[("agents", "action")],
        spec=spec,
        distribution_class=distribution,
        distribution_kwargs=bounds,
        return_log_prob=True,
        log_prob_key=("agents", "log_prob"),
    )


def torchrl_greedy(policy):
    written = list(keys("action", "action_value", "chosen_action_value").values())
    greedy = QValueModule("categorical", ("agents", "action_value"), out_keys=written)
    return TensorDictSequential(copy.deepcopy(policy[0]), greedy)


def paired(ours, theirs, network):
    """Each of our weights, theirs, and how to lay ours out like theirs."""
    own, other = (
        sorted(getattr(loss, f"{network}_params").flatten_keys().items(), key=lambda item: item[0])
        for loss in (ours, theirs)
    )
    other = [(name, weight) for name, weight in other if name.endswith(("weight", "bias"))]
    if network.endswith("mixer_network"):  # our one layer holds TorchRL's four, row by row
        own, other = dict(own), dict(other)
        first_rows = {"hyper_w_1": 0, "hyper_b_1": 128, "hyper_w_final": 160, "V.0": 192, "V.2": 0}
        for (layer, row), kind in itertools.product(first_rows.items(), ("weight", "bias")):
            weight = other[f"module.{layer}.{kind}"]
            mine = own[f"module.{'state_value' if layer == 'V.2' else 'hyper'}.{kind}"]
            yield mine, weight, operator.itemgetter(slice(row, row + len(weight)))
        return
    for (name, mine), (_, weight) in zip(own, other, strict=True):
        # Stacked twins hold [copies, in, out]; TorchRL stacks nn.Linear's [out, in].
        flip = name.endswith("weight") and network.endswith("qvalue_network") and weight.ndim == 3
        yield mine, weight, lambda t, flip=flip, to=weight.shape: (t.mT if flip else t).reshape(to)


def assert_same(ours, theirs, batch, networks, metrics=()):
    trained = [pair for name in networks for pair in paired(ours, theirs, name)]
    delayed = [f"target_{name}" for name in networks if hasattr(ours, f"target_{name}")]
    if hasattr(ours, "log_alpha"):
        trained.append((ours.log_alpha, theirs.log_alpha, lambda tensor: tensor))
    if delayed:
        objectives.SoftUpdate(theirs, tau=0.1)
    for mine, weight, convert in [*trained, *(p for n in delayed for p in paired(ours, theirs, n))]:
        weight.data.copy_(convert(mine.data))

    outputs = []
    for loss in (ours, theirs):
        torch.manual_seed(1)
        outputs.append(loss(batch.clone()))
    names = [name for name in outputs[1].keys() if name.startswith("loss")]  # noqa: SIM118
    assert names
    for name in (*names, *metrics):
        torch.testing.assert_close(outputs[0][name], outputs[1][name].mean(), rtol=1e-4, atol=1e-5)
    for name in names:
        found, expected = (
            torch.autograd.grad(
                output[name], [pair[side] for pair in trained], None, True, materialize_grads=True
            )
            for side, output in enumerate(outputs)
        )
        assert any(gradient.abs().max() > 0 for gradient in expected)
        for (_, _, convert), mine, gradient in zip(trained, found, expected, strict=True):
            torch.testing.assert_close(convert(mine), gradient, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("name", ["mappo", "ippo"])
@pytest.mark.parametrize("head", ["squashed", "plain", "discrete"])
def test_ppo(name, head, shared, weighted):
    settings = {"entropy_coef": 0.1, "critic_coef": 0.5, "use_tanh_normal": head == "squashed"}
    experiment, ours, batch = build(name, head != "discrete", shared, weighted, **settings)
    theirs = objectives.ClipPPOLoss(
        torchrl_actor(experiment, head == "squashed"),
        copy.deepcopy(ours.critic_network),
        entropy_coeff=0.1,
        critic_coeff=0.5,
        loss_critic_type="l2",
    )
    own = keys("advantage", "value_target", value=("agents", "state_value"))
    theirs.set_keys(**OUTCOMES, **own, sample_log_prob=("agents", "log_prob"))
    metrics = ["entropy", "clip_fraction", "kl_approx"]
    if weighted:  # TorchRL's PPO takes no importance weights; whole ones equal repeated rows
        repeats = torch.randint(1, 4, (len(batch),))
        found = ours(batch.set("priority_weight", repeats.float()))
        expected = theirs(batch[torch.repeat_interleave(repeats)])
        for key in ("loss_objective", "loss_critic"):
            torch.testing.assert_close(found[key], expected[key], rtol=1e-4, atol=1e-5)
    else:
        assert_same(ours, theirs, batch, ["actor_network", "critic_network"], metrics)
        assert 0 < ours(batch)["clip_fraction"] < 1


def test_advantages(shared, weighted):
    config = algorithm_config_registry["mappo"](
        share_param_critic=shared, minibatch_advantage=weighted
    )
    experiment = make(config, "vmas/balance", gamma=GAMMA, on_policy_collected_frames_per_batch=36)
    ours = experiment.algorithm.process_batch("agents", experiment.collector.collect())
    critic = experiment.losses["agents"].critic_network
    gae = GAE(gamma=GAMMA, lmbda=0.9, value_network=critic, time_dim=1)
    own = keys("advantage", "value_target", "reward", "done", "terminated")
    gae.set_keys(**own, value=("agents", "state_value"))
    with torch.no_grad():
        theirs = gae(ours.exclude(("agents", "advantage"), ("agents", "value_target")).clone())
    for key in ("advantage", "value_target"):
        torch.testing.assert_close(ours["agents", key], theirs["agents", key])


@pytest.mark.parametrize("name", ["maddpg", "iddpg"])
def test_ddpg(name, shared, weighted):
    _, ours, batch = build(name, True, shared, weighted, loss_function="smooth_l1")
    actor, critic = copy.deepcopy((ours.actor_network, ours.value_network.critics[0]))
    theirs = objectives.DDPGLoss(actor, critic, loss_function="smooth_l1", delay_value=True)
    own = keys("state_action_value", "reward", "done", "terminated")
    theirs.set_keys(**own, priority=("agents", "td_error"))
    theirs.make_value_estimator(gamma=GAMMA)
    metrics = [] if weighted else ["td_error", "pred_value", "target_value", "pred_value_max"]
    assert_same(ours, theirs, batch, ["actor_network", "value_network"], metrics)


@pytest.mark.parametrize("name", ["masac", "isac"])
@pytest.mark.parametrize("continuous", [True, False])
def test_sac(name, continuous, shared, weighted):
    experiment, ours, batch = build(name, continuous, shared, weighted, alpha_init=0.3)
    actor, algorithm = torchrl_actor(experiment), experiment.algorithm
    if continuous:
        critic = algorithm.get_continuous_value_module("agents")
        spec = experiment.action_spec
        theirs = objectives.SACLoss(actor, critic, loss_function="l2", action_spec=spec)
        own = keys("state_action_value")
    else:
        theirs = objectives.DiscreteSACLoss(
            actor,
            algorithm.get_discrete_value_module("agents"),
            loss_function="l2",
            action_space="categorical",
            num_actions=9,
            target_entropy_weight=0.2,
        )
        own = keys("action_value")
    theirs.set_keys(**OUTCOMES, **own, priority=("agents", "td_error"))
    theirs.make_value_estimator(gamma=GAMMA)
    metrics = ["alpha"] + ["entropy"] * (not weighted)
    assert_same(ours, theirs, batch, ["actor_network", "qvalue_network"], metrics)


def test_iql(shared, weighted):
    _, ours, batch = build("iql", False, shared, weighted, loss_function="l1")
    policy = torchrl_greedy(ours.value_network)
    theirs = objectives.DQNLoss(policy, loss_function="l1", action_space="categorical")
    own = keys("action_value", value=("agents", "chosen_action_value"))
    theirs.set_keys(**OUTCOMES, **own, priority=("agents", "td_error"))
    theirs.make_value_estimator(gamma=GAMMA)
    assert_same(ours, theirs, batch, ["value_network"])


@pytest.mark.parametrize("name", ["qmix", "vdn"])
def test_mixed(name, shared, weighted):
    _, ours, batch = build(name, False, shared, weighted)
    policy, mixer = torchrl_greedy(ours.local_value_network), copy.deepcopy(ours.mixer_network)
    if name == "qmix":
        mixer.module = QMixer((4, 16), mixing_embed_dim=32, n_agents=4, device="cpu")
    theirs = QMixerLoss(policy, mixer, loss_function="l2", action_space="categorical")
    theirs.set_keys(**keys("action", "action_value", local_value=("agents", "chosen_action_value")))
    theirs.make_value_estimator(gamma=GAMMA)
    networks = ["local_value_network"] + ["mixer_network"] * (name == "qmix")
    assert_same(ours, theirs, batch, networks)
