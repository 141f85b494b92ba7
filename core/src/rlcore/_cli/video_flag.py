"""`rlcore evaluate --video`."""

from pathlib import Path
from typing import Annotated

import typer

from rlcore._cli.evaluation import Evaluation
from rlcore._format.checkpoint import open_checkpoint


def video(
    asked: Evaluation,
    video: Annotated[Path | None, typer.Option(help="Also film an episode: .mp4 or .gif.")] = None,
) -> None:
    if video:
        from rlcore._extras.video import film

        spec, policies = asked._loaded(open_checkpoint(asked.folder))
        film(spec, policies, video.expanduser(), asked.seed, asked.explore)
        print(f"The video is in {video}")
