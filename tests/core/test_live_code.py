"""A digest changes with what the code does, and with nothing else."""

import importlib
import sys
from pathlib import Path

import cloudpickle
import gymnasium
import pytest

from benchmarl._core.live_code import digests
from tests.experiment.duel import DuelEnv

GAME = '''
import dataclasses, functools
import numpy as np
import rules
from rules import bonus

PAY = 1.0
TABLE = np.array([1, 2])
PRICES = {"fish": 3}
LOG, CACHE, CALLS = [], {}, 0
SEEDS = [0, 1]

@dataclasses.dataclass
class Weather:
    wind: float = 0.5

WEATHER = Weather(0.25)

@functools.cache
def tax():
    return 0.1

class Base:
    size = 4
    built = 0

class Game(Base):
    def __init__(self, noise=0.0):
        global CALLS
        CALLS += 1
        Base.built += 1
        LOG.append(self.size)
        CACHE[len(LOG)] = noise

    @property
    def limit(self):
        return 10

    def step(self):
        """One step."""
        from late import penalty

        if self.size > 2:
            return [PAY * one for one in TABLE], PRICES["fish"], WEATHER.wind, tax()
        return rules.cost() + bonus() + penalty()

def unrelated():
    return 7
'''
FILES = {
    "game": GAME,
    "rules": "def cost():\n    return 20\ndef bonus():\n    return 30\ndef spare():\n    return 40",
    "late": "def penalty():\n    return 50",
}


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in FILES:
            sys.modules.pop(name, None)

    def load(old="", new=""):
        assert not old or sum(text.count(old) for text in FILES.values()) == 1
        forget()
        for name, text in FILES.items():
            Path(f"{name}.py").write_text(text.replace(old, new))
        importlib.invalidate_caches()
        return importlib.import_module("game").Game

    yield load
    forget()


@pytest.mark.parametrize(
    ("old", "new", "module"),
    [
        ("PAY = 1.0", "PAY = 2.0", "game"),
        ("[1, 2]", "[1, 3]", "game"),
        ('"fish": 3', '"fish": 4', "game"),
        ("Weather(0.25)", "Weather(0.75)", "game"),
        ("return 0.1", "return 0.2", "game"),
        ("size = 4", "size = 5", "game"),
        ("noise=0.0", "noise=0.1", "game"),
        ("return 10", "return 11", "game"),
        ("size > 2", "size >= 2", "game"),
        ("PAY * one", "PAY / one", "game"),
        ("return 20", "return 21", "rules"),
        ("return 30", "return 31", "rules"),
        ("return 50", "return 51", "late"),
    ],
)
def test_an_edit_changes_its_modules_digest(load, old, new, module):
    before = digests([load()])
    after = digests([load(old, new)])
    assert before.keys() == after.keys() == FILES.keys()
    assert [name for name in before if before[name] != after[name]] == [module]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SEEDS = [0, 1]", "SEEDS = [0, 1, 2]"),
        ("return 7", "return 8"),
        ("return 40", "return 41"),
        ('"""One step."""', '"""Another text."""\n        # and a comment\n'),
        ("rules.cost() + bonus() + penalty()", "(\nrules.cost()\n+ bonus()\n+ penalty()\n)"),
    ],
)
def test_other_edits_change_nothing(load, old, new):
    assert digests([load()]) == digests([load(old, new)])


def test_counters_and_caches_are_not_code(load):
    game = load()
    before = digests([game])
    game(0.3).step()
    assert digests([game]) == before


def test_the_loaded_code_counts_and_not_the_file(load):
    game = load()
    before = digests([game])
    Path("game.py").write_text(GAME.replace("PAY = 1.0", "PAY = 2.0"))
    assert digests([game]) == before


def test_a_scripts_class_keeps_its_digest_in_a_worker(load):
    load()
    script = {"__name__": "__main__"}
    exec(GAME.replace("@functools.cache\n", ""), script)
    before, sent = digests([script["Game"]]), cloudpickle.dumps(script["Game"])
    # Or cloudpickle would hand back the very class that it sent.
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    received = cloudpickle.loads(sent)
    assert received is not script["Game"]
    assert digests([received]) == before
    assert "__main__" in before


def test_a_gymnasium_id_leads_to_its_class(load, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "game:Game")
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)

    def make():
        return gymnasium.make("Mine-v0")

    load()
    before = digests([make])
    load("PAY = 1.0", "PAY = 2.0")
    assert digests([make])["game"] != before["game"]
    assert before["gymnasium"] == gymnasium.__version__


def test_building_a_torchrl_environment_leaves_its_digest():
    class Fresh(DuelEnv):
        def where(self):
            return self._device

    before = digests([Fresh])
    Fresh(1, 0)
    assert digests([Fresh]) == before


def digest_of(source, value):
    script = {"__name__": "__main__", "VALUE": value}
    exec(f"import argparse, collections, omegaconf, pathlib, torch\n{source}", script)
    del script["VALUE"]
    return digests([script["step"]])


@pytest.mark.parametrize(
    "source",
    [
        "rewards = {1: VALUE}\ndef step(self, a): self.rewards[a] = rewards[a]",
        "cfg = argparse.Namespace(speed=VALUE)\ndef step(agent): agent.speed = cfg.speed",
        "cfg = argparse.Namespace(speed=VALUE)\ndef step(self): self.cfg = cfg; self.cfg.speed",
        "class step:\n c = {1: VALUE}\n def f(self): self.c = dict(self.c); self.c.update({})",
        "BASE = torch.tensor(VALUE)\ndef step(r): return BASE.add(r)",
        "MAP = pathlib.Path(f'{VALUE}.txt')\ndef step(): return MAP.read_text()",
        "CFG = omegaconf.OmegaConf.create({'pay': VALUE})\ndef step(): return CFG.pay",
        "NOISE = torch.distributions.Normal(0, VALUE)\ndef step(): return NOISE.sample()",
        "QUEUE = collections.deque([VALUE])\ndef step(): return QUEUE[0]",
    ],
)
def test_a_constant_counts_whatever_holds_it_or_shares_its_name(source):
    assert digest_of(source, 1.0) == digest_of(source, 1.0) != digest_of(source, 2.0)


@pytest.mark.parametrize(
    "source",
    [
        "args = argparse.Namespace(pay=1, out=VALUE)\ndef step(r): r.out(); return args.pay",
        "args = argparse.Namespace(seed=VALUE)\ndef step(r): r.seed(args.seed)",
        "CONFIG = {'pay': 1, 'lr': VALUE}\ndef step(): return CONFIG['pay']",
        "TOKEN = f'abc{VALUE}'\ndef step(): return TOKEN",
        "class step:\n log = [VALUE]\n def f(self): self.log.append(1)",
        "class step:\n n = VALUE\n def f(self): type(self).n += 1",
        "class S:\n def add(self): self.n += 1\ns = S(); s.n = VALUE\ndef step(): s.add()",
        "LOG = {'a': [VALUE]}\ndef step(): LOG['a'].append(1)",
    ],
)
def test_seeds_tokens_state_and_unread_settings_do_not_count(source):
    assert digest_of(source, 1.0) == digest_of(source, 2.0)
