"""Film one episode of a policy."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from rlcore import ConfigError, EnvError, RunError
from rlcore.api import Array, EnvBatch, Policy, blamed, check_spaces, play
from rlcore.tools import Evaluation, output_file

_SMALLEST_SIDE = 256
_FILTERS = {
    # Players want even sides and 4:2:0.
    ".mp4": "pad=ceil(iw/2)*2:ceil(ih/2)*2,format=yuv420p",
    # A palette for each frame, so that ffmpeg need not hold the whole episode.
    ".gif": "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1",
}


def film(asked: Evaluation, path: Path) -> None:
    """Write what the environment renders or, if it renders nothing, the policy's image."""
    if "DISPLAY" not in os.environ:  # pygame would look for a screen, and print errors.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    with output_file(path, *_FILTERS) as partial:
        source, policies, seed = asked.one_episode(render_mode="rgb_array")
        with closing(source):
            policy: Any = next(iter(policies.values()))
            if isinstance(envs := source.envs, EnvBatch):
                if len(policies) > 1:
                    raise ConfigError(f"{envs.label} has one agent, and the run several policies.")
                envs.arrange(*policy.spaces.pair)
                check_spaces(policy.spaces, envs.observation_space, envs.action_space, envs.label)
                env = source.environments()[0] if envs.env is None else envs.env
                rate = getattr(env, "metadata", {}).get("render_fps") or 30
                images: Iterator[Any] = (
                    _image(env, policy, x.observations) for x in play(envs, policy, seed)
                )
            else:
                images, rate = source.frames(policies, seed), source.render_fps
            with blamed(policy.env.label(0)):
                if problem := _encode(get_ffmpeg_exe(), map(_frame, images), rate, partial):
                    raise RunError(f"Could not write {path}: {problem}")


def _image(env: Any, policy: Policy, observations: list[Array]) -> Any:
    try:
        rendered = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        rendered = None
    except gymnasium.error.DependencyNotInstalled as error:
        raise ConfigError(f"The environment cannot render: {error}") from None
    if isinstance(env, gymnasium.vector.VectorEnv) and rendered is not None:
        rendered = rendered[0]
    return (
        _seen(policy, observations) if rendered is None or isinstance(rendered, str) else rendered
    )


def _frame(rendered: Any) -> Array:
    """[H, W, 3] bytes."""
    frame = np.atleast_3d(rendered)
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or frame.dtype.kind not in "iu":
        found = f"{frame.dtype} of shape {np.shape(rendered)}"
        raise EnvError(f"render() must return an RGB image [H, W, 3] of bytes, not {found}.")
    return np.broadcast_to(frame[..., :3], (*frame.shape[:2], 3)).astype(np.uint8)


def _seen(policy: Policy, observations: list[Array]) -> Array:
    """The first image that the network is given; of a stack, the newest frame."""
    codec = policy.spaces.observations
    leaves = {leaf.key: leaf for leaf in codec.leaves}
    for (path, _), values in zip(codec.nest.leaves, observations, strict=True):
        leaf = leaves["/".join(["obs", *map(str, path)])]
        if image := leaf.image:
            x = image.convert(values)[0] * np.float32(image.scale) + image.shift
            x = np.moveaxis(x, 0, -1) if image.channels_first else x
            colours = leaf.space.shape[-1] if image.layout == "SHWC" else image.channels
            x = x[..., -3:] if colours == 3 and not image.gray else x[..., -1:]
            bounds = image.bounds if np.isfinite(image.bounds).all() else (x.min(), x.max())
            seen: Array = np.rint(np.interp(x, bounds, (0, 255))).astype(np.uint8)
            return seen
    raise ConfigError(
        "There is nothing to film: the environment renders no image and observes none. Its "
        "render() must return an RGB array; it is made with render_mode='rgb_array' if it takes it."
    )


def _encode(ffmpeg: str, frames: Iterator[Array], rate: float, file: Path) -> str | None:
    """Stream the frames into `file`. Return ffmpeg's complaint, if it fails."""
    first = next(frames)
    height, width, _ = first.shape
    zoom = -(-_SMALLEST_SIDE // max(height, width))
    # Browsers play a GIF of more than 50 frames a second at 10.
    thinned = "fps=50," if file.suffix == ".gif" and rate > 50 else ""
    filters = f"{thinned}scale=iw*{zoom}:ih*{zoom}:flags=neighbor,{_FILTERS[file.suffix]}"
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {rate} -i -".split()
    command = [ffmpeg, "-y", "-loglevel", "error", *source, "-vf", filters, str(file)]
    with tempfile.TemporaryFile() as log:
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as process,
        ):
            assert process.stdin is not None
            for frame in chain([first], frames):
                if frame.shape != first.shape:
                    raise EnvError(f"render() changed from shape {first.shape} to {frame.shape}.")
                process.stdin.write(frame.tobytes())
        if process.wait():
            log.seek(0)
            return log.read().decode(errors="replace").strip() or "ffmpeg was stopped."
    return None
