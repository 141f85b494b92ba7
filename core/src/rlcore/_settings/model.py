"""The `model` settings."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from rlcore._settings.section import Section

PLACES = {"encoder": "encoder", "convolutions": "convolutions", "mlp": "mlp", "memory": "lstm"}
"""The settings that name a network part, each with the name of the built-in one."""


class ModelSettings(Section):
    """The group `model`."""

    codecs: ClassVar[tuple[Any, ...]] = ()
    """The plugins' `ObservationCodec` classes, whose options a run's own subclass has."""

    fcnet_hiddens: list[PositiveInt] = Field(
        [64, 64], description="Widths of the hidden layers. An image on its own skips them."
    )
    fcnet_activation: Literal["tanh", "relu", "elu", "swish", "silu", "linear"] = Field(
        "tanh", description="Activation of the hidden layers."
    )
    fcnet_init: Literal["orthogonal", "uniform"] = Field(
        "orthogonal",
        description="First weights of the hidden layers. uniform draws them, and the biases, "
        "within 1 / sqrt(inputs) of 0, as torch does.",
    )
    layer_norm: bool | Literal["last"] = Field(
        False,
        description="Normalise each hidden layer and convolution before its activation, or only "
        "the `last` of each stack.",
    )
    conv_filters: list[Any] | None = Field(
        None,
        description="Convolutions as [channels, kernel, stride]. By default they suit the image.",
    )
    conv_features: PositiveInt | None = Field(
        None,
        description="Width of the layer after the convolutions: 512, or 128 under 64 pixels.",
    )
    as_grid: bool | None = Field(
        None,
        description="Read an image as a grid of codes or flags, not of brightness. "
        "By default, one under 8 cells a side, or of small integers up to 16.",
    )
    grid_filters: NonNegativeInt | None = Field(
        None,
        description="Filters of 3 x 3 that slide over a grid: 16 from 8 cells a side, else 0. With "
        "0, each cell is a feature for the hidden layers.",
    )
    vf_share_layers: bool | None = Field(
        None,
        description="Whether value and policy share an encoder. By default they do with "
        "convolutions, a memory, or your own encoder or model.",
    )
    free_log_std: bool = Field(
        True, description="The spread of Box actions is a parameter, not a network output."
    )
    use_lstm: bool = Field(False, description="Put an LSTM after the encoder.")
    lstm_cell_size: PositiveInt = Field(64, description="Size of the LSTM's state.")
    max_seq_len: PositiveInt = Field(20, description="Steps that a gradient reaches back.")
    lstm_use_prev_action: bool = Field(False, description="Feed the LSTM the previous action.")
    lstm_use_prev_reward: bool = Field(False, description="Feed the LSTM the previous reward.")
    grayscale: bool = Field(False, description="Turn colour images into one channel.")
    zero_mean: bool = Field(False, description="Give the network images in [-1, 1], not [0, 1].")
    dim: PositiveInt | None = Field(None, description="Resize images to dim x dim.")
    channel_major: bool = Field(False, description="Transpose images to channels first.")
    encoder: Any = Field(
        None,
        description="The network part that reads the observation: a name, a class, 'module:Class', "
        "or a group with one of these as `type`, and its options.",
    )
    convolutions: Any = Field(None, description="Likewise, the part that reads each image.")
    mlp: Any = Field(None, description="Likewise, the hidden layers.")
    memory: Any = Field(None, description="Likewise, the memory. It needs no use_lstm.")
    custom_model: Any = Field(
        None, description="Your own model: a registered name, a class or 'module:Class'."
    )
    custom_model_config: dict[str, Any] = Field(
        {}, description="Keyword arguments for the custom model."
    )

    def to_dict(self) -> dict[str, Any]:
        """A codec's keys are there only if set, so that a run that needs none opens without it."""
        added = {key for codec in self.codecs for key in codec.Options.model_fields}
        return {k: x for k, x in super().to_dict().items() if x is not None or k not in added}

    @property
    def has_memory(self) -> bool:
        """Whether a memory follows the encoder."""
        return self.use_lstm or self.memory is not None

    @property
    def is_plain(self) -> bool:
        """Whether it has the built-in encoder, and no memory."""
        return not (self.has_memory or self.custom_model or self.encoder)

    @property
    def asks_for_convolutions(self) -> bool:
        return bool(self.conv_filters or self.conv_features or self.convolutions)

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if self.as_grid and self.asks_for_convolutions:
            raise ValueError(
                "as_grid has no convolutions; remove conv_filters, conv_features and convolutions"
            )
        if self.custom_model and (self.encoder or self.convolutions):
            raise ValueError("custom_model is the encoder; remove encoder and convolutions")
        return self

    @field_validator("conv_filters")
    @classmethod
    def _check_filters(cls, filters: list[Any] | None) -> list[Any] | None:
        def whole(*numbers: Any) -> bool:
            return all(type(number) is int and number > 0 for number in numbers)

        if filters == []:
            raise ValueError("give at least one filter, or null for the default ones")
        for layer in filters or ():
            match layer:
                case [channels, [height, width], stride] if whole(channels, height, width, stride):
                    pass
                case [channels, kernel, stride] if whole(channels, kernel, stride):
                    pass
                case _:
                    raise ValueError(
                        "each filter is [channels, kernel, stride] in positive whole numbers, "
                        "where the kernel may be [height, width]"
                    )
        return filters
