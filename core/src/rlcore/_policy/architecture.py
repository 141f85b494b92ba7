"""All of an algorithm's networks for one environment: their weights' names, and running them."""

import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from rlcore._base.errors import ConfigError, suggest
from rlcore._base.types import Array, Columns, Tensor, Weights
from rlcore._data.observations import CENTRAL_KEY, MASK_KEY
from rlcore._data.ops import Ops
from rlcore._data.spaces import Spaces
from rlcore._policy.custom_model import CustomEncoder
from rlcore._policy.filters import OFFSET, Filters
from rlcore._policy.memory import unroll
from rlcore._policy.network import NOISE_KEY, BuiltNetwork, Outputs
from rlcore._policy.observation_filter import PREFIX
from rlcore._policy.part import Part, PartContext, Table, Tensors
from rlcore._policy.spec import PolicySpec, salt
from rlcore.interfaces.algorithm import Algorithm, Network
from rlcore.interfaces.backend import Backend
from rlcore.interfaces.policy import DEFAULT_POLICY_ID
from rlcore.interfaces.source import PolicySpaces


def check_central(spec: PolicySpec, networks: Mapping[str, Network]) -> None:
    critics = [[key for key, head in x.heads.items() if head.critic] for x in networks.values()]
    if critics != [["value"]] or spec.algorithm.extras is not Algorithm.extras:
        raise ConfigError(
            f"multiagent.central_critic needs an actor with a value beside it, and "
            f"{spec.algorithm.name} has other networks. Turn it off."
        )
    if spec.settings.model.vf_share_layers:
        raise ConfigError("A central critic shares no layers. Remove model.vf_share_layers.")


def _flat(ops: Ops, x: Tensor) -> Tensor:
    return ops.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


class Architecture:
    """It holds no weights, so that any number of policies can share it."""

    def __init__(
        self,
        spec: PolicySpec,
        spaces: Sequence[Any],
        threads: int | None = None,
        policy_id: str = DEFAULT_POLICY_ID,
    ) -> None:
        """`spaces` is a `PolicySpaces`, or just its first two."""
        self.spec, self.threads, self.policy_id = spec, threads, policy_id
        self.algorithm, self.settings = algorithm, settings = spec.algorithm, spec.settings
        self.shown = shown = PolicySpaces(*spaces)
        self.spaces = codecs = Spaces(shown[0], shown[1], settings, shown.central_size)
        self.needs_framework = spec.needs_framework(codecs)
        specs = algorithm.networks(settings, codecs)
        if shown.central_size:
            check_central(spec, specs)
        self.filters = Filters(settings, codecs, algorithm.units_for(settings))
        self.buffers: Weights = {}
        """The first values of custom models' weights that no gradient changes."""
        self.refreshed: list[CustomEncoder] = []
        """The custom models that keep running statistics."""
        self.acting = next(iter(specs))
        self.groups: dict[str, Table] = {name: {} for name in specs}
        """The trainable weights of each network and scalar."""
        built: dict[str, BuiltNetwork] = {}
        self.networks = {name: self._build([name], specs, built) for name in specs}
        self.noise_size = max(network.noise_size for network in self.networks.values())
        self._mask_size = codecs.actions.num_logits
        for name, value in algorithm.scalars(settings, codecs).items():
            self.groups[name] = {name: np.array(value, np.float32)}
        self._first: Table = {k: x for table in self.groups.values() for k, x in table.items()}
        self._first |= self.buffers | self.filters.initial()
        self.shapes = {name: first.shape for name, first in self._first.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {k: x for k, x in vars(self).items() if k not in ("backend", "_ops")}

    @cached_property
    def backend(self) -> Backend:
        """Loaded on first use, so that acting in NumPy imports no framework."""
        backend = self.spec.load_backend()
        if self.spec.model is None and self.needs_framework and not backend.convolutions:
            raise ConfigError(
                f"The observations {self.spaces.observation_space} need a convolutional network, "
                f"which the {backend.name} backend cannot run. Set framework to another."
            )
        if self.threads:
            backend.set_threads(self.threads)
        return backend

    def ops(self, device: Any) -> Ops:
        """The backend's, in the precision of the settings if the first device to ask has it."""
        if "_ops" not in vars(self):
            if self.settings.precision == "bfloat16" and not self.backend.use_bfloat16(device):
                logging.getLogger("rlcore").warning(
                    "The %s backend has no bfloat16 on %s, so precision is float32.",
                    *(self.backend.name, device),
                )
            self._ops = self.backend.ops
        return self._ops

    def compiled(self, fn: Callable[..., Any], *, small: bool) -> Callable[..., Any]:
        return self.backend.compile(fn, small=small) if self.settings.compile else fn

    def _seed(self, name: str) -> list[int]:
        """Each weight has its own stream, so adding one changes no other."""
        return [self.settings.seed or 0, zlib.crc32(name.encode()), *salt(self.policy_id)]

    def _build(
        self, path: list[str], specs: Mapping[str, Network], built: dict[str, BuiltNetwork]
    ) -> BuiltNetwork:
        """The last network of `path`, in which each is read by the one before."""
        name, spec = path[-1], specs[path[-1]]
        if name in path[:-1]:
            raise ConfigError(f"Networks cannot read each other in a circle: {' > '.join(path)}.")
        if name in built:
            return built[name]
        heads = {f"{key}/{head}": (key, head) for key, x in specs.items() for head in x.heads}
        sources = []
        for read in (x for x in spec.reads or [""] if x != "obs"):
            if read not in heads:
                hint = suggest(read, heads) or f" Name obs or any of {', '.join(heads)}."
                raise ConfigError(f"The network {name!r} cannot read {read!r}.{hint}")
            source = self._build([*path, heads[read][0]], specs, built)
            if source.initial_state or source.spec.takes_actions:
                raise ConfigError(
                    f"The network {name!r} cannot read {read!r}. A network that is read takes no "
                    "actions and has no memory: give it memory=False."
                )
            sources.append((source, heads[read][1]))
        shape = {leaf.key: leaf.shape for leaf in self.spaces.observations.leaves}
        own = {"encoder": partial(self.spaces.observations.encoder, self.spec.parts["encoder"])}
        place = self.spaces, self.settings, self.groups[name], {**self.spec.parts, **own}
        built[name] = BuiltNetwork(PartContext(name, shape, *place), spec, self._encoder, sources)
        return built[name]

    def _encoder(self, context: PartContext, spec: Network) -> Part:
        spaces = self.spaces
        if self.spec.model is None:
            return context.build("encoder")
        num_outputs = max(head.size or 1 for head in spec.heads.values())
        build = partial(
            self.spec.build_model,
            spaces.observations.model_space(bool(self.filters.observations.columns)),
            spaces.action_space,
            num_outputs,
        )
        seed = int(np.random.default_rng(self._seed(context.name)).integers(2**31))
        encoder = CustomEncoder(context, self.backend, build, seed, num_outputs)
        self.buffers |= encoder.buffers
        if encoder.model.has_statistics:
            self.refreshed.append(encoder)
        return encoder

    def initial_weights(self) -> Weights:
        return {
            name: first.copy()
            if isinstance(first, np.ndarray)
            else first.draw(np.random.default_rng(self._seed(name)))
            for name, first in self._first.items()
        }

    @property
    def initial_state(self) -> list[Array]:
        return self.networks[self.acting].initial_state

    @property
    def actor(self) -> set[str]:
        """The names of the weights that actions depend on."""
        networks, parts = [self.networks[self.acting]], list[str]()
        for network in networks:
            networks += [source for source, _ in network.sources]
            is_read = network is not networks[0]
            heads = [f"head/{k}/" for k, head in network.spec.heads.items() if not head.critic]
            parts += [f"{network.name}/{x}" for x in ([""] if is_read else ["main/", *heads])]
        return {name for name in self.shapes if name.startswith(tuple(parts))}

    def checked(self, weights: Mapping[str, Array]) -> Weights:
        """A copy of `weights` in the right dtypes, if they are this architecture's."""
        problems = [f"{name} is missing" for name in self.shapes if name not in weights]
        known = self._first | ({OFFSET: np.zeros(())} if self.filters.rewards else {})
        for name, value in weights.items():
            if name not in known:
                problems.append(f"{name} is not part of it")
            elif np.shape(value) != known[name].shape:
                problems.append(f"{name} has shape {np.shape(value)}, not {known[name].shape}")
        if problems:
            more = f"; and {len(problems) - 4} more" if len(problems) > 4 else ""
            raise ConfigError(f"The weights do not fit the model: {'; '.join(problems[:4])}{more}.")
        with np.errstate(over="ignore"):
            copies = {
                name: np.array(value, getattr(known[name], "dtype", np.float32))
                for name, value in weights.items()
            }
        for name, value in copies.items():
            # A custom model's buffer may be a mask of infinities.
            if np.isnan(value).any() or (name not in self.buffers and np.isinf(value).any()):
                raise ConfigError(f"The weight {name} holds NaN or an infinite value.")
        return copies

    def for_device(self, weights: Weights) -> Weights:
        """The weights as the networks read them."""
        kept = {name: x for name, x in weights.items() if not name.startswith(PREFIX)}
        return kept | self.filters.constants(weights)

    def prepare(self, ops: Ops, weights: Tensors, columns: Tensors) -> dict[str, Tensor]:
        """Stored observations [N, ...] as the encoders see them."""
        inputs = {}
        for leaf in self.spaces.observations.leaves:
            x = columns[leaf.key]
            if image := leaf.image:
                moved = image.channels_first and image.convolved and self.spec.model is None
                x = ops.scale_images(x, image.scale, transposed_next=moved)
                x = x + image.shift if image.shift else x
            inputs[leaf.key] = leaf.expanded(ops, x) if leaf.as_indices else x
        inputs |= {
            key: columns[key] for key in ("previous", CENTRAL_KEY, NOISE_KEY) if key in columns
        }
        self.filters.observations.apply(ops, weights, inputs)
        return inputs

    def with_noise(
        self, columns: Columns, lead: Sequence[int], rng: np.random.Generator
    ) -> Columns:
        """The columns, with a draw of its own for each row if any layer is noisy."""
        if not self.noise_size or NOISE_KEY in columns:
            return columns
        normal = rng.standard_normal((*lead, self.noise_size), np.float32)
        return columns | {NOISE_KEY: np.copysign(np.sqrt(np.abs(normal)), normal)}

    def step(
        self, ops: Ops, weights: Tensors, columns: Tensors, state: Any = (), critics: bool = False
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """The acting network's outputs and next state, for one row [N, ...] of columns."""
        inputs = self.prepare(ops, weights, columns)
        outputs, state = self.networks[self.acting].step(ops, weights, inputs, state, critics)
        if MASK_KEY in columns:
            outputs["action_mask"] = ops.reshape(columns[MASK_KEY], (-1, self._mask_size))
        return outputs, state

    def critics(self, ops: Ops, weights: Tensors, columns: Tensors) -> dict[str, Tensor]:
        """The heads of the acting network's critic tower, without memory, for rows [N, ...]."""
        network = self.networks[self.acting]
        inputs = network.with_read(ops, weights, self.prepare(ops, weights, columns))
        tower = network.towers[1]
        return tower.outputs(ops, weights, tower.run(ops, weights, inputs, (), None)[0], inputs)

    def inputs(
        self, ops: Ops, weights: Tensors, batch: Tensors, rows: slice | None
    ) -> dict[str, Tensor]:
        """The prepared inputs [R B, ...] for some observation rows of a batch."""
        keys = self.spaces.observations.keys + ["previous"] * bool(self.spaces.previous_size)
        keys += [CENTRAL_KEY] * (CENTRAL_KEY in batch)
        columns = {key: batch[key] if rows is None else batch[key][rows] for key in keys}
        return self.prepare(ops, weights, {key: _flat(ops, x) for key, x in columns.items()})

    def run(
        self,
        ops: Ops,
        weights: Tensors,
        name: str,
        batch: Tensors,
        rows: slice | None = None,
        given: Tensors | None = None,
    ) -> Outputs:
        """A network's outputs for the observation rows of a batch, with any `given` inputs."""
        network = self.networks[name]
        state: list[Tensor] = []
        recur = None
        if network.initial_state:
            if (rows and rows.start) or name != self.acting or "state/0" not in batch:
                raise ConfigError(
                    f"{self.algorithm.name} cannot train a network with memory. Turn "
                    "model.use_lstm and model.memory off, and use no model with `initial_state`."
                )
            state = [batch[f"state/{i}"] for i in range(len(network.initial_state))]
            starts = batch["episode_start"][rows or slice(None)]
            recur = partial(unroll, starts=starts, chunk=self.settings.model.max_seq_len)
        count, width = batch[self.spaces.observations.keys[0]].shape[:2]
        lead = len(range(count)[rows or slice(None)]), width
        inputs = self.inputs(ops, weights, batch, rows)
        inputs |= {k: ops.reshape(x, (lead[0] * width, -1)) for k, x in (given or {}).items()}
        features, _ = network.features(ops, weights, inputs, state, recur)
        heads = network.heads(ops, weights, features, inputs)
        outputs = Outputs({k: ops.reshape(x, (*lead, *x.shape[1:])) for k, x in heads.items()})
        if MASK_KEY in batch:
            masks = batch[MASK_KEY] if rows is None else batch[MASK_KEY][rows]
            outputs["action_mask"] = ops.reshape(masks, (*lead, self._mask_size))
        return outputs
