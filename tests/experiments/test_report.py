"""`python -m experiments.report`, on folders with known numbers."""

import csv
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, tool, train_tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import envs
from jaxcade import RunError
from experiments.keep import thinned
from experiments.report import __main__ as report
from experiments.report import make_report, published, results, statistics, subsets, tables


def make_run(
    env, seed, score, algorithm="ppo", sticky=0.0, folder=None, summary=(), options=(), **settings
):
    folder = Path(folder or f"runs/{len(list(Path().glob('runs/*')))}")
    folder.mkdir(parents=True)
    protocol = {"noop_max": 30, "repeat_action_probability": sticky} if env != "CartPole" else {}
    protocol |= dict(options)
    settings = {"eval": {"every_steps": 100, "greedy": False}} | settings
    config = {"env": env, "seed": seed, "preset": None, "gamma": 0.99, "stop_step": seed} | settings
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    whole = {"format": 1, "algorithm": algorithm, "variant": None, "sources": ["abcdef12"]}
    whole |= {"status": "finished", "reason": "total_steps", "step": 1000, "protocol": protocol}
    (folder / "summary.json").write_text(
        json.dumps(whole | {"train_return": score, **dict(summary)})
    )
    rows = [
        {"step": s, "seconds": s / 10, "episodes": 2, "episode_return": score * s / 1000}
        for s in range(10, dict(summary).get("step", 1000) + 1, 10)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def load():
    return results.load([Path("runs")], None, unfinished=False)


def test_the_aggregates_by_hand():
    scores = np.array([[[0.0, 1, 2, 3], [4, 5, 6, 100], [1, 1, 1, 1]]])
    values = {name: statistic(scores)[0] for name, statistic in statistics.AGGREGATES.items()}
    assert values == pytest.approx({"IQM": 12 / 6, "Median": 1.5, "Mean": 125 / 12})
    assert statistics.profile(scores[0], np.array([0, 1, 99])).value.tolist() == [
        11 / 12,
        0.5,
        1 / 12,
    ]


@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 5))
def test_the_probability_of_improvement_is_the_mean_mann_whitney_statistic(seed, n, m):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(4, size=(3, n)), rng.integers(4, size=(3, m))
    expected = stats.mannwhitneyu(x, y, axis=1).statistic.mean() / (n * m)
    assert statistics.improvement(x[None], y[None])[0] == pytest.approx(expected)


def test_the_bootstrap_is_stratified_and_agrees_with_scipys():
    scores = np.random.default_rng(0).normal(size=(4, 10)) + 100 * np.arange(4)[:, None]
    ours = statistics.bootstrap(statistics.AGGREGATES["Mean"], scores)
    theirs = stats.bootstrap(
        tuple(scores), lambda *x, axis: np.mean(x, (0, axis)), method="percentile", rng=0
    )
    assert ours[1:] == pytest.approx(tuple(theirs.confidence_interval), abs=0.03)


def test_labels_come_from_what_differs_and_protocols_stay_apart():
    make_run("Pong", 0, 1), make_run("Pong", 0, 2, gamma=0.9), make_run("Pong", 0, 3, sticky=0.25)
    (
        make_run("Pong", 0, 4, "ppg", preset="fast"),
        make_run("CartPole", 0, 5, "ppg", preset="fast", gamma=0.5),
    )
    (
        make_run("Pong", 0, 6, "mine"),
        make_run("Pong", 1, 7, "mine", summary={"sources": ["999999"]}),
    )
    make_run("Pong", 0, 8, summary={"variant": "kl-123456"})
    named = {result.score: (result.method, result.task) for result in load()[0]}
    plain, sticky = (f"Pong (repeat_action_probability={p})" for p in (0.0, 0.25))
    assert named == {
        1: ("ppo gamma=0.99", plain),
        2: ("ppo gamma=0.9", plain),
        3: ("ppo gamma=0.99", sticky),
        4: ("ppg fast", plain),
        5: ("ppg fast", "CartPole"),
        6: ("mine code=abcdef", plain),
        7: ("mine code=999999", plain),
        8: ("ppo+kl-123456", plain),
    }
    assert len({result.suite for result in load()[0]}) == 3


def test_missing_unfinished_damaged_and_repeated_runs_are_named():
    for seed in (0, 1):
        make_run("Pong", seed, seed)
    make_run("Breakout", 0, 1)
    make_run("Pong", 0, 9, folder="runs/repeat", summary={"created": -1})
    make_run("Breakout", 1, 9, folder="runs/live", summary={"status": "running", "reason": None})
    for name in ("summary.json", "config.yaml", "metrics.jsonl"):
        (make_run("Pong", 2, 9, folder=f"runs/bad-{name}") / name).write_text("{]\n")
    make_run("Pong", 3, 9, folder="runs/short", summary={"reason": "stop_step", "step": 500})
    kept, notes = load()
    assert [result.score for result in kept] == [1, 0, 1]
    kinds = [note.split()[0].rstrip(",:") for note in notes]
    assert kinds == ["Damaged"] * 3 + ["Unfinished", "A", "Unfinished", "Missing"]
    assert "runs/live" in notes[3] and "runs/repeat" in notes[4] and "Breakout, seed 1" in notes[6]


def test_users_text_stays_text_in_tables():
    table = [["Env", "a|b_ *c*"], ["x", "50% & $y_1$ ± \\"]]
    assert tables.as_markdown(table).splitlines()[0] == r"| Env | a\|b\_ \*c\* |"
    assert r"x & 50\% \& \$y\_1\$ $\pm$ \textbackslash{} \\" in tables.as_latex(table)


def test_the_whole_report_is_right_and_reproducible(monkeypatch):
    for seed in range(3):
        for algorithm, level in (("ppo", 0), ("a$b$^", 1)):  # Random play, and human play.
            make_run("Pong", seed, (-20.7, 14.6)[level], algorithm)
            make_run("Breakout", seed, (1.7, 30.5)[level] + 0.288 * (seed - 1), algorithm)
    for out in ("one", "two"):
        monkeypatch.setattr(sys, "argv", ["report", "runs", "runs/0", "--out", out])
        report.main()
    one, two = ({p.name: p.read_bytes() for p in Path(out).iterdir()} for out in ("one", "two"))
    assert one == two and len(one) == 23
    page = one["report.md"].decode()
    assert r"| a\$b\$^ | **1.000 (" in page and "| 1.000 (1.000 to 1.000) |\n" in page
    row = next(csv.DictReader(one["scores.csv"].decode().splitlines()))
    assert (row["env"], float(row["mean"]), float(row["deviation"])) == pytest.approx(
        ("Breakout", 30.5, 0.288)
    )
    curve = json.loads(one["curves.json"])["Breakout"]["ppo"]
    np.testing.assert_allclose(
        curve["mean"][:-1], 1.7 * np.array(curve["steps"][:-1]) / 1000, atol=1e-3
    )
    np.testing.assert_allclose(curve["seconds"][:-1], np.array(curve["steps"][:-1]) / 10, atol=1e-3)
    assert curve["low"][-1] < curve["mean"][-1] < curve["high"][-1]


def test_a_kept_run_reports_the_same_score_and_does_not_say_where_it_lay(tmp_path):
    run = train_tiny("ppo", f"runs_root={tmp_path / 'private'}")
    tool("keep", str(run.folder), "kept")
    assert not any("private" in path.read_text() for path in Path("kept").iterdir())
    assert make_report("kept").tables["runs"].score.tolist() == [run.summary["train_return"]]


def test_thinning_keeps_every_game_and_evaluation():
    rng = np.random.default_rng(0)
    counts, scores = rng.integers(0, 3, 777).tolist(), rng.normal(size=777).tolist()
    rows = [
        {"step": i, "episodes": n} | ({"episode_return": x, "episode_length": 1.0} if n else {})
        for i, (n, x) in enumerate(zip(counts, scores, strict=True))
    ]
    rows[330]["eval_return"] = 5.0
    kept = thinned(rows)
    assert len(kept) == 101 and kept[-1]["step"] == 776
    assert [row["step"] for row in kept if "eval_return" in row] == [330]
    total = sum(row["episodes"] * row.get("episode_return", 0) for row in kept)
    assert total == pytest.approx(np.dot(counts, scores), abs=1e-3)


def test_the_kept_results_redraw_beside_the_published_scores(monkeypatch, capsys):
    results = ROOT / "experiments/results"
    words = str(results / "atari"), "--unfinished", "--published", str(results / "published.csv")
    monkeypatch.setattr(sys, "argv", ["report", *words])
    report.main()
    printed = capsys.readouterr().out
    assert not re.search("left out|no run of that name", printed)
    assert re.findall(r"Unfinished: .*/(\S+) \(", printed) == ["ppg-SpaceInvaders"]
    marked = Path("report/curves_steps.png").read_bytes()
    monkeypatch.setattr(sys, "argv", ["report", *words[:2]])
    report.main()
    assert Path("report/curves_steps.png").read_bytes() != marked


@pytest.mark.parametrize("delimiter", ",;\t")
def test_published_scores_may_come_from_a_spreadsheet(delimiter):
    text = 'A title\n\nMethod |Env|STEP|Score\n|||\n"A, b"| pong |1e6|-2\n \n'
    (path := Path("marks.csv")).write_text(text.replace("|", delimiter))
    assert published.read_marks(path) == [("Pong", "A, b", 1e6, -2, "")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("CartPole,DQN,4,000,195.5", "Line 2 .* more cells"),
        ("CartPole,DQN,4000,nan", "Line 2 .* score 'nan'"),
        ("CartPole,DQN,4000", "Line 2 .* score ''"),
        (None, "env,method,step,score"),
    ],
)
def test_a_published_score_that_could_be_misread_is_refused(row, message):
    (path := Path("marks.csv")).write_text(f"env,method,step,score\n{row}" if row else "")
    with pytest.raises(RunError, match=message):
        published.read_marks(path)


def dopamine(**changes):
    return envs.describe("Pong", {"protocol": "dopamine", **changes}).protocol


def test_published_curves_are_drawn_under_their_own_protocol_or_labelled():
    make_run("Pong", 0, 1, options=dopamine(img_width=64), summary={"step": 130_000})
    Path("own.csv").write_text("env,method,step,score,protocol\nPong,A,1,1,\nPong,B,1,1,default")

    def drawn(source):
        return {mark.method for mark in published.marks_by_task(load()[0], source)[0]["Pong"]}

    matching = {"BTR", *(f"{name} (Dopamine)" for name in ("DQN", "IQN", "Rainbow"))}
    assert drawn("matching") == matching and not drawn("none")
    assert drawn("own.csv") - matching == {
        "A (protocol not stated)",
        "B (different protocol: default)",
    }
    assert (
        all("different protocol" in name for name in drawn("all") - matching)
        and len(drawn("all")) == 7
    )


def test_methods_are_compared_at_a_common_step_and_one_seed_gets_no_interval():
    """The longer run ends higher, but was lower at the step where the other ended."""
    make_run("Pong", 0, 4, "long", summary={"step": 4000, "train_return": 16})
    make_run("Pong", 0, 5, "short")
    printed, page = tool("report", "runs"), Path("report/report.md").read_text()
    assert "| 16.0 (1) at 4k | 5.00 (1) at 1k |" in printed and "not at a common step" in printed
    assert (
        "Compared at a common step: 1,000 on Pong" in page and r"| long \> short | 0.000 |" in page
    )
    assert not re.search(r"\d to -?\d", page)


def test_the_index_reproduces_that_of_dopamines_rainbow():
    marks = published.read_marks(published.DATA / "atari_published_curves.csv")
    scores = {m.env: [m.score] for m in marks if (m.method, m.step) == ("Rainbow (Dopamine)", 2e6)}
    indices = [subsets.index(subset, scores).value for subset in subsets.SUBSETS]
    assert indices == pytest.approx([31.8, 41.9], abs=0.05)


def test_the_index_is_of_each_games_mean_evaluation_with_training_beside_it():
    final = {"eval": {"every_steps": 0, "greedy": False}, "options": dopamine()}
    for game in subsets.weights("Atari-5"):
        random, human = statistics.human_scores()[game]
        for seed, percent in enumerate((0, 1998 if game == "DoubleDunk" else 198)):
            score = random + (human - random) * percent / 100
            folder = make_run(game, seed, random, summary={"eval_return": score}, **final)
    with (folder / "metrics.jsonl").open("a") as file:
        row = {"step": 1000, "seconds": 1, "episodes": 0, "eval_return": 1, "eval_truncated": 0.5}
        file.write(json.dumps(row) + "\n")
    for path in Path().glob("runs/*/metrics.jsonl"):
        path.write_text(path.read_text().replace('"step": 990,', '"step": 990, "eval_return": 1,'))
    results = load()[0]
    assert {(result.measure, result.curve_of) for result in results} == {
        ("eval_return", "train_return")
    }
    ((_, evaluation, training),) = subsets.tables(results)
    plain, capped = (10 ** (2 * 0.8974 + 0.0679 * np.log10(1 + x)) - 1 for x in (999, 100))
    assert evaluation[:4] == ["ppo", "evaluation", "1k", "2"] and training[4] == "0.0 (0.0 to 0.0)"
    assert evaluation[4].startswith(f"{plain:.1f} (") and evaluation[5].startswith(
        f"{capped:.1f} ("
    )
    assert list(subsets.time_limits(results)) == [
        "Episodes of ppo on Qbert hit the time limit, in evaluation."
    ]


def test_the_newer_of_two_runs_counts_and_times_are_those_of_a_real_seed():
    make_run("Pong", 0, 1, folder="runs/seed0"), make_run("Pong", 0, 2, folder="runs/seed0.run2")
    slow = make_run("Pong", 1, 3) / "metrics.jsonl"
    slow.write_text(slow.read_text().replace('"seconds": ', '"seconds": 9'))
    assert [result.score for result in load()[0]] == [2, 3]
    assert statistics.mean_curve(load()[0])["seconds"][-1] <= 100


def sweep():
    for env, scale in (("CartPole", 100), ("Acrobot", 1)):
        for rate, level in ((1e-4, 1), (1e-3, 3), (1e-2, 2)):
            for seed in range(3):
                options = {"summary": {"protocol": {}}, "learning_rate": rate}
                make_run(env, seed, scale * (level + seed / 10), **options)
                make_run(env, seed, scale * (level - 1), "mine", **options)


def test_methods_are_chosen_renamed_ordered_and_coloured():
    sweep()
    name = "=_a|$b$"
    how = {"rename": {"mine": name}, "colors": {name: "black"}, "methods": ["ppo", "mine"]}
    made = make_report("runs", where="learning_rate=1e-3", width="column", **how)
    assert made.markdown().splitlines()[0] == r"| Env | ppo | =\_a\|\$b\$ | Steps |"
    assert "| CartPole | **310.0 ± 10.0 (3)** | 200.0 ± 0.0 (3) | 1k |" in made.markdown()
    assert r"& \textbf{\boldmath 310.0 $\pm$ 10.0 (3)} &" in made.latex()
    figure = made.figures["curves_steps"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["ppo", name]
    assert figure.axes[0].lines[1].get_color() == "black" and figure.get_figwidth() == 3.25
    assert f",'{name}," in tables.as_csv(made.tables["scores"])
    with pytest.raises(RunError, match=r"no method 'dqn'.*'mine learning_rate=0.0001'"):
        make_report("runs", methods="dqn")


def test_grouping_a_metric_and_the_score_against_a_setting():
    sweep()
    pooled = make_report("runs", group_by="algorithm", metrics="episode_return")
    assert pooled.tables["scores"]["seeds"].tolist() == [9] * 4 and "pools" in pooled.notes[-1]
    assert pooled.tables["metric_episode_return"].equals(pooled.tables["curves"])
    table = make_report("runs", against="learning_rate").tables["against_learning_rate"]
    rows = table.query("env == 'Acrobot' and method == 'ppo'")
    assert rows["value"].tolist() == ["0.0001", "0.001", "0.01"]
    assert rows["mean"].tolist() == pytest.approx([1.1, 3.1, 2.1])
    with pytest.raises(RunError, match="No run has the metric"):
        make_report("runs", metrics="entropy")


def test_any_family_is_aggregated_under_a_stated_normalisation():
    sweep()
    made = make_report("runs", where="learning_rate=1e-3")
    means = made.tables["aggregates"].query("statistic == 'Mean'").set_index("method")["value"]
    low = 2.55 * 0.015  # The first bin of the mean curve, which rises in a line from 0.
    assert means["mine"] == pytest.approx((2 - low) / (3.2 - low), abs=1e-3)
    assert "Min-max" in made.markdown("aggregates") and "and 320" in made.markdown("aggregates")
    assert made.tables["improvement"]["value"].tolist() == [0]


def test_scores_can_be_cut_at_a_common_step():
    make_run("Pong", 0, 4, "long", summary={"step": 4000, "train_return": 16})
    make_run("Pong", 0, 5, "short")
    assert "| not common |" in make_report("runs").markdown()
    assert "| 3.86 (1) | **5.00 (1)** | 1k |" in make_report("runs", step="common").markdown()
    with pytest.raises(RunError, match="no train_return at step 2,000"):
        make_report("runs", step="2k")


def test_a_first_word_renames_colours_and_orders_all_its_methods():
    sweep()
    rename = {"ppo": "Base", "Acrobot": "Swing", "learning_rate": "Rate"}
    how = {"rename": rename, "colors": {"Base": "black"}, "methods": ["ppo", "mine"]}
    made = make_report("runs", against="learning_rate", **how)
    figure = made.figures["against_learning_rate"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Base", "mine"]
    assert figure.legends[0].get_lines()[0].get_color() == "black"
    assert (figure.axes[1].get_title(), figure.axes[1].get_xlabel()) == ("Swing", "Rate")
    assert "| Env | Base learning_rate=0.0001 |" in made.markdown()


def test_equal_budgets_are_a_common_step_whatever_the_rollout():
    make_run("Pong", 0, 4, "wide", summary={"step": 1200}, total_steps=1000)
    make_run("Pong", 0, 3, "narrow", total_steps=1000)
    assert "| 3.00 (1) | **4.00 (1)** | 1k |" in make_report("runs").markdown()
