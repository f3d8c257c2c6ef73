"""The means over a run's episodes."""

import numpy as np
import pytest
from helpers import toy, train_tiny

from jaxcade.collector import Episode
from jaxcade.logs.scores import Scores


def test_train_return_is_the_last_tenth_and_at_least_twenty_episodes():
    sparse, dense = Scores(), Scores()
    sparse.add([Episode(step, 0, step, 1) for step in range(1, 51)], 50)
    dense.add([Episode(step, 0, step, 1) for step in range(1, 1001)], 1000)
    restored = Scores(dense.state() | {"step": 1000})
    assert (sparse.train_return(50), restored.train_return(1000)) == (40.5, 950.5)
    assert dense.recent == restored.recent == 990.5


def test_very_short_episodes_take_no_more_memory_and_give_the_same_mean():
    scores, values = Scores(), np.random.default_rng(0).normal(size=300_000).cumsum()
    for start in range(0, len(values), 1000):
        batch = enumerate(values[start : start + 1000].tolist(), start + 1)
        scores.add([Episode(2 * i, 0, x, 1) for i, x in batch], 2 * start + 2000)
    assert len(scores.state()["bins"]) < 2200
    assert scores.train_return(600_000) == pytest.approx(values[-30_000:].mean(), rel=1e-3)


def test_the_running_mean_starts_as_a_plain_one():
    scores = Scores()
    scores.add([Episode(i, 0, 20 + 120 * (i % 2), 1) for i in range(100)], 100)
    assert scores.running == pytest.approx(80)
    scores.add([Episode(100, 0, 180, 1)], 100)
    assert scores.running == pytest.approx(81)


@pytest.mark.slow
def test_no_training_score_is_given_where_resumes_let_only_short_episodes_end():
    """Episodes last 1 or 21 steps and score 11 on average. In 16 steps only short ones end."""
    for step in range(32, 513, 32):
        cut = train_tiny("ppo", toy("Uneven"), "run_dir=cut", f"stop_step={step}")
    assert cut.summary["train_return"] is None and "cut most recent episodes short" in repr(cut)
    train_tiny("ppo", toy("Uneven"), "run_dir=once", "stop_step=256")
    assert train_tiny("ppo", toy("Uneven"), "run_dir=once").summary["train_return"] > 5
