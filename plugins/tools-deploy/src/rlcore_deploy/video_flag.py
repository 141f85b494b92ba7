"""`rlcore evaluate --video`. Every evaluation imports this, so the rest comes later."""

from pathlib import Path
from typing import Annotated

import typer

from rlcore.tools import Evaluation

Video = Annotated[Path | None, typer.Option(help="Also film an episode: .mp4 or .gif.")]


def video(asked: Evaluation, video: Video = None) -> None:
    if video:
        from rlcore_deploy.video import film

        film(asked, video.expanduser())
        print(f"The video is in {video}")
