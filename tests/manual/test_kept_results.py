"""The results page agrees with the kept result files, and a user's runs can join those."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.manual.pages import commands, run_shrunk
from tests.support import BUILT_IN_ALGORITHMS, ROOT

PAGE, KEPT = ROOT / "docs" / "results.md", ROOT / "benchmarks" / "results"


@pytest.mark.parametrize(("column", "task"), list(enumerate(["balance", "navigation"])))
def test_the_reference_table_is_that_of_the_kept_files(column, task):
    kept = json.loads((KEPT / "reference" / f"{task}.json").read_text())["vmas"][task]
    assert kept.keys() == {*BUILT_IN_ALGORITHMS, "random"}
    rows = dict(re.findall(r"^\| `(\w+)` (.*±.*)", PAGE.read_text("utf-8"), re.M))
    for name, seeds in kept.items():
        scores = [np.mean(run["absolute_metrics"]["return"]) for run in seeds.values()]
        expected = np.mean(scores), stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
        shown = re.findall(r"(\S+) ± (\S+)", rows[name])[column]
        last_digit = 10 ** -len(shown[0].partition(".")[2])
        assert list(map(float, shown)) == pytest.approx(expected, abs=0.6 * last_digit), name


def test_a_users_runs_are_reported_beside_the_kept_ones():
    Path("benchmarks").symlink_to(KEPT.parent)
    for words in commands(PAGE):
        if words[0] == "benchmarl":
            run_shrunk(*words)
        # A shrunk run ends before the kept ones begin, and a report needs a common budget.
        for path in Path("multirun").rglob("mine_*.json"):
            path.write_text(path.read_text().replace('"step_count": 24,', '"step_count": 640000,'))
    with Path("report/runs.csv").open() as file:
        names = {row["algorithm"] for row in csv.DictReader(file)}
    assert names == {*BUILT_IN_ALGORITHMS, "random", "mine"}
