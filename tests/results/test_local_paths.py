"""What a report writes can be shared."""

from pathlib import Path

import pytest

from benchmarl.results.local_paths import shorten_settings, without_paths
from tests.results.studies import report_on, rows, write_run


def test_no_file_of_a_report_holds_a_local_path_or_a_secret():
    home = Path("Jane Doe").resolve()
    for seed, source in enumerate(["first", "second"]):
        settings = {
            "experiment.save_folder": str(home / "runs"),
            "experiment.init_from": str(home / source / "run"),
            "experiment.opponents": {"prey": str(home / source / "prey")},
            "experiment.wandb_extra_kwargs": {"dir": str(home / "logs"), "api_key": "hunter2"},
            "task.api_token": f"hunter2{seed}",
        }
        write_run(folder=home / "runs", seed=seed, settings=settings)
    write_run(folder=home / "runs", seed=2, settings={}).with_name("config.yaml").write_text("a: [")
    (home / "runs" / "damaged.json").write_text("{")
    report = report_on(home / "runs", "out")
    assert "env/t (against prey=.../first/prey)" in report.per_task
    assert str(home) in str(report.notes), "the terminal still says where the files are"
    assert ".../runs/damaged.json" in Path("out/notes.txt").read_text()
    assert ".../runs/run_0/run_0.json" in {row["file"] for row in rows("out/runs.csv")}
    for path in Path("out").glob("*.*"):
        text = path.read_text("utf-8")
        for private in ("Jane", "hunter2", str(home.parent)):
            assert private not in text, path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no /home/me/a.json (cut)", "no .../a.json (cut)"),
        (r"{dir: C:\Users\me\logs}", "{dir: .../logs}"),
        ("uri=file:///home/me/mlruns", "uri=.../mlruns"),
        ("https://example.org/a vmas/balance 1 / 2 </td> ../up", None),
    ],
)
def test_only_absolute_paths_are_cut(text, expected):
    assert without_paths(text) == (expected or text)


def test_paths_that_differ_stay_different():
    records = [{"key": "/home/me/a/run until 5 then /home/me/b/run"}, {"key": "/home/me/c"}, None]
    shorten_settings(records)
    assert records[:2] == [{"key": ".../a/run until 5 then .../b/run"}, {"key": ".../c"}]
