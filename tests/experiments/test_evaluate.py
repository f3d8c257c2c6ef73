"""`python -m experiments.evaluate`."""

import sys

import imageio_ffmpeg
import numpy as np
import pytest
from helpers import TINY, train_tiny

from experiments import evaluate


@pytest.fixture
def run_evaluate(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["evaluate", *map(str, arguments)])
        capsys.readouterr()
        evaluate.main()
        return capsys.readouterr().out

    return run


def test_the_interval_by_hand():
    assert evaluate.summarize([1, 2, 3]).endswith("2.00 (95% t-interval -0.48 to 4.48)")


@pytest.mark.parametrize("name", TINY)
def test_the_final_evaluation_is_reproduced_from_the_folder(name, run_evaluate):
    run = train_tiny(name, "eval.episodes=3")
    output = run_evaluate(run.folder)
    assert "Won " in output if name == "selfplay" else output.count("Game ") == 3
    assert f": {run.summary['eval_return']:,.2f} (" in output


def test_another_protocol_serves_unless_the_agent_could_not_play_it(run_evaluate):
    run = train_tiny("ppo")
    output = run_evaluate(run.folder, "--episodes", 2, "env_options.max_episode_steps=3")
    assert "Game 1: 3\nGame 2: 3\n" in output
    for arguments, message in [
        (["gamma=1"], "Only env_options"),
        (["--episodes", 0], "one or more"),
        (["--video", "a.avi"], r"\.mp4 or \.gif"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_evaluate(run.folder, *arguments)


def test_videos_are_in_colour_and_end_with_the_game(run_evaluate):
    run = train_tiny("ppo", "env=Pong", "width=0.125", "total_steps=32")
    with pytest.raises(SystemExit, match="changes what the agent sees"):
        run_evaluate(run.folder, "env_options.stack_num=2")
    for name in ("-my: café.mp4", "a.GIF"):
        run_evaluate(
            run.folder, f"--video={name}", "--episodes=1", "env_options.max_episode_steps=20"
        )
        reader = imageio_ffmpeg.read_frames(f"./{name}")
        width, height = next(reader)["size"]
        frames = np.array([np.frombuffer(f, np.uint8).reshape(height, width, 3) for f in reader])
        assert len(frames) == 20 and width * 210 == height * 160
        np.testing.assert_allclose(frames[-1, height // 2, 2], (144, 72, 17), atol=6)  # The court.
