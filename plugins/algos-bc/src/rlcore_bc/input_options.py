"""The settings that name logs and say how to read them. Every run imports this, so it is light."""

import os
from typing import TYPE_CHECKING, Any

from pydantic import Field, NonNegativeInt, field_validator

from rlcore.api import Section

if TYPE_CHECKING:
    from rlcore_bc.datasets.dataset import Dataset


class InputOptions(Section):
    input: Any = Field(
        None, description="A file, folder, pattern, Minari id or dict of arrays, or a list of them."
    )
    input_columns: dict[str, Any] | None = Field(
        None,
        description="Your columns for observation, action, episode, reward, terminated, "
        "truncated and done.",
    )
    actions_in_input_normalized: bool = Field(
        False, description="The recorded Box actions are scaled to [-1, 1]."
    )
    clip_input_actions: bool = Field(
        False, description="Clip recorded Box actions to their bounds, instead of refusing them."
    )
    input_memory_mb: NonNegativeInt = Field(
        1024, description="A process's share of the input streams from disk if it is larger."
    )

    @field_validator("input", mode="before")
    @classmethod
    def _resumes_from_any_folder(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [cls._resumes_from_any_folder(item) for item in value]
        if not isinstance(value, str | os.PathLike):
            return value
        from rlcore_bc.datasets.inputs import anchored

        return anchored(os.fspath(value))

    def open_input(self, spaces: tuple[Any, Any] | None, **uses: Any) -> "Dataset":
        """`uses` are the further options of `open_dataset`."""
        from rlcore_bc.datasets.dataset import open_dataset

        return open_dataset(
            self.input,
            env_spaces=spaces,
            input_columns=self.input_columns,
            actions_normalized=self.actions_in_input_normalized,
            clip_actions=self.clip_input_actions,
            **uses,
        )
