"""One game of a policy, in the env's own colours."""

import base64
import itertools
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE, Popen
from typing import NamedTuple

import imageio_ffmpeg
import numpy as np

import envs
from jaxcade import RunError
from jaxcade.collect.partial_rollout import Act
from jaxcade.collector import Collector
from jaxcade.config import RunConfig
from jaxcade.model import Model
from jaxcade.rivals import Lineup

STEPS_PER_SECOND = 30
FORMATS = {  # FFmpeg's options. H.264 needs even sides.
    ".mp4": "-vf scale=2*iw:2*ih:flags=neighbor -c:v libx264 -preset veryfast -pix_fmt yuv420p",
    ".gif": "-vf split[a][b];[a]palettegen[palette];[b][palette]paletteuse",
}


class Video(NamedTuple):
    """A file, which plays inline as the value of a notebook's cell."""

    path: Path

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{data}">'
        return f'<video controls autoplay loop muted src="data:video/mp4;base64,{data}"></video>'


def screens(
    config: RunConfig, act: Act, policy: Model, greedy: bool, most_steps: int, lineup: Lineup = ()
) -> Iterator[np.ndarray]:
    """The screen after each step, until the game ends or has had `most_steps`."""
    step, drawn = config.total_steps, list[np.ndarray]()
    env = envs.describe(config.env, config.env_options)
    slowed = {"board": STEPS_PER_SECOND, "football_match": env.protocol.get("frame_skip")}
    held = slowed.get(env.family) or 1
    with Collector(config, act, step=step, evaluation_envs=1, greedy=greedy, render=True) as player:
        while most_steps > 0 and not player.games:
            start = player.step
            player.collect(policy, lambda: drawn.append(player.env.render()), lineup)
            end = player.games[0].step if player.games else player.step
            for screen in drawn[: min(most_steps, (end - start) // config.num_envs)]:
                yield from [screen] * held
            most_steps -= len(drawn)
            drawn.clear()


def require_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise RunError(f"A video's name ends in {' or '.join(FORMATS)}, which {path} does not.")
    return FORMATS[path.suffix.lower()]


def write(path: Path, screens: Iterator[np.ndarray]) -> Video:
    encoding, first, path = require_format(path), next(screens), path.expanduser().resolve()
    source = "-f rawvideo -pix_fmt rgb24 -s {1}x{0}".format(*first.shape)
    options = f"-y -v error {source} -r {STEPS_PER_SECOND} -i - {encoding}".split()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        command = [imageio_ffmpeg.get_ffmpeg_exe(), *options, path]
        # In a session of its own, Ctrl-C does not cut the file short.
        with Popen(command, stdin=PIPE, start_new_session=True) as ffmpeg:
            assert ffmpeg.stdin
            ffmpeg.stdin.writelines(x.tobytes() for x in itertools.chain([first], screens))
        if ffmpeg.returncode:
            raise OSError("FFmpeg failed")
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error}. Choose another file.") from None
    return Video(path)


def show(screens: Iterator[np.ndarray]) -> None:
    """Plays in a window, until the end or until that is closed."""
    from matplotlib import pyplot

    figure = pyplot.figure("jaxcade")
    if not figure.canvas.required_interactive_framework:
        raise RunError("There is no display to open a window on. Record a video instead.")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    image = axes.imshow(next(screens))
    for screen in screens:
        if not pyplot.fignum_exists(figure.number):
            return
        image.set_data(screen)
        pyplot.pause(1 / STEPS_PER_SECOND)
    pyplot.close(figure)
