"""BC's settings, and what all that learn from logs alone have in common."""

from typing import Any

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator
from pydantic.fields import FieldInfo

from rlcore.api import AsyncGradientsSettings, ModelSettings, Settings, with_default
from rlcore_bc.input_options import InputOptions


class LoggedSettings(InputOptions, Settings):
    spellings = {"dataset_path": "input"}
    unmerged = ("input",)
    refused = {
        "metrics_num_episodes_for_smoothing": "training plays none; see evaluation_duration.",
        "terminal_on_life_loss": "recorded episodes end where the file says; remove it.",
    }

    validation_fraction: float = Field(
        0.1, ge=0, lt=1, description="The share of the episodes that is held out."
    )
    estimate_interval: NonNegativeInt | None = Field(
        0,
        description="Iterations between estimates of the return from the held-out episodes' "
        "starts. 0 makes none; null makes one each time, unless there is an evaluation_interval.",
    )

    @field_validator("input")
    @classmethod
    def _names_recordings(cls, value: Any) -> Any:
        if isinstance(value, str) and value in ("sampler", "dataset"):
            raise ValueError("give the path of recorded episodes, such as `rlcore record` writes")
        return value


class BCSettings(LoggedSettings, AsyncGradientsSettings):
    spellings = {"train_batch_size": "batch_size"}
    refused = {
        "gamma": "cloning discounts nothing; remove it.",
        "rollout_fragment_length": "remove it; set batch_size, and with an LSTM model.max_seq_len.",
        **LoggedSettings.refused,
        "num_multi_gpu_tower_stacks": AsyncGradientsSettings.refused["num_multi_gpu_tower_stacks"],
    }

    num_workers: int = with_default(Settings, "num_workers", 1)
    timesteps_per_iteration: int = with_default(Settings, "timesteps_per_iteration", 0)
    lr: float = with_default(Settings, "lr", 1e-4)
    grad_clip: float | None = with_default(Settings, "grad_clip", 40)
    model: ModelSettings = Field(
        default_factory=lambda: ModelSettings.model_construct(
            fcnet_hiddens=[256, 256], fcnet_activation="relu", grayscale=True, dim=80
        )
    )

    validation_steps: PositiveInt = Field(
        2000, description="About the most held-out steps that validation_loss is measured on."
    )
    batch_size: PositiveInt = Field(100, description="Recorded steps in one gradient.")
    gpu: bool = Field(False, description="Give the driver a GPU.")
    use_gpu_for_workers: bool = Field(False, description="Give each worker a GPU.")

    @classmethod
    def translate(cls, layer: dict[str, Any]) -> dict[str, Any]:
        """RLlib 2 writes `input: dataset`, and the paths of its JSON files in `input_config`."""
        match layer:
            case {"input": str("dataset"), "input_config": {"paths": paths, **rest}}:
                if rest in ({}, {"format": "json"}):
                    layer = layer | {"input": paths}
                    del layer["input_config"]
        return super().translate(layer)

    @classmethod
    def keyed_fields(cls) -> dict[str, tuple[str, FieldInfo]]:
        """`train_batch_size` is only a spelling here, with no value of its own to show or save."""
        return {k: v for k, v in super().keyed_fields().items() if k != "train_batch_size"}

    @property
    def learner_gpus(self) -> int:
        return max(self.num_gpus, int(self.gpu))

    def fewer_gpus(self, count: int) -> str:
        steps = ["gpu to false"] * (self.gpu and not count)
        steps += [f"num_gpus to {count}"] * (self.num_gpus > count)
        return f"Set {' and '.join(steps) or 'use_gpu_for_workers to false'}"

    @property
    def worker_gpus(self) -> float:
        return self.num_gpus_per_worker or int(self.use_gpu_for_workers)
