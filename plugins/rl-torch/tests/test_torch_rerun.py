import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from gymnasium import spaces

import rlcore
from rlcore.testing import REFERENCE, RandomEnv, first_batches
from rlcore_torch.backend import TorchBackend
from rlcore_torch.rerun.program import Program

MIXED = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2), spaces.Box(-1, 1, (2,))])


@pytest.fixture(autouse=True)
def _without_a_tracer(monkeypatch):
    monkeypatch.setattr(sys, "gettrace", lambda: None)


class Counted:
    def __init__(self, fn):
        self.fn, self.calls = fn, 0

    def __call__(self, *arguments):
        self.calls += 1
        return self.fn(*arguments)


def compiled(fn):
    return TorchBackend().compile(fn, small=True)


def draws(count, shape=(5, 3)):
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "config",
    [
        {"grad_clip": 0.1},
        {"model": {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}},
        {"model": {"fcnet_hiddens": [128, 8]}, "opt_type": "rmsprop", "momentum": 0.5},
        {"model": {"use_lstm": True, "max_seq_len": 5}, "env_config": {"action_space": MIXED}},
        {"num_gpus": 3, "_fake_gpus": True, "observation_filter": "MeanStdFilter"},
        {"lr_schedule": [[0, 1e-3], [10, 1e-4]], "model": {"fcnet_activation": "elu"}},
    ],
)
def test_rerun_updates_give_the_plain_ones_bits(config, monkeypatch):
    config = {"framework": "torch", "seed": 0, "env": RandomEnv} | config
    batches = first_batches(REFERENCE, config, 3)

    def train(config):
        with rlcore.build(REFERENCE, config) as trainer:
            policy, seen = trainer.get_policy(), []
        for step in range(12):
            policy.timestep = step
            if step == 9:
                policy.set_weights({name: x * 0.9 for name, x in policy.get_weights().items()})
            seen.append((policy.learn_on_batch(batches[step % 3]).metrics, policy.get_weights()))
        return seen

    reruns, call = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda *x: reruns.append(1) or call(*x))
    rerun = train(config)
    count = len(reruns)
    plain = train(config | {"compile": False})
    assert len(reruns) == count >= 7
    np.testing.assert_equal(rerun, plain)


def test_a_non_finite_update_is_refused_and_leaves_no_trace():
    config = {"framework": "torch", "seed": 0, "env": RandomEnv}
    (batch,) = first_batches(REFERENCE, config)
    weights = []
    for spoil in (True, False):
        with rlcore.build(REFERENCE, config) as trainer:
            policy = trainer.get_policy()
        for step in range(10):
            if spoil and step == 8:
                with pytest.raises(rlcore.NonFiniteError, match="total_loss"):
                    policy.learn_on_batch(batch | {"rewards": batch["rewards"] * np.nan})
            policy.learn_on_batch(batch)
        weights.append(policy.get_weights())
    np.testing.assert_equal(*weights)


def in_place(x):
    y = torch.zeros_like(x)
    y[1:] += x[:-1]
    y.mul_(x).t_()
    return y, x * 2


RERUN = {
    "a view and an input": lambda x: (x[1:].T, x, x.exp()[0]),
    "in place": in_place,
    "a value and its transpose": lambda x: ((y := x[:3] + 1) + y.T,),
    "a value and its first row": lambda x: ((y := x.exp()) / y[0],),
    "several results": lambda x: (*x.max(0), *x.sort(1)),
    "positions": lambda x: (x[x.argmax(0)], x.argmin(1) / 2, (x > 0).float() * 3),
    "constants": lambda x: (x + torch.tensor([1.0, 2, 3]) * torch.arange(3), torch.ones(2)),
    "a discounted sum": lambda x: (TorchBackend.ops.discounted_sum(x, x.sigmoid()),),
}


class NumpySlope(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return gradient * torch.from_numpy(np.cos(context.saved_tensors[0].detach().numpy()))


CALLED = {
    "a rare branch": lambda x: (x * 2 if x.max() > 2.3 else x,),
    "a rare branch in NumPy": lambda x: (x * 2 if x.numpy().max() > 2.3 else x,),
    "a list": lambda x: (x + max(x[0].tolist()),),
    "a shape that follows the values": lambda x: (x[x > -2.0],),
    "NumPy in the backward pass": lambda x: TorchBackend().gradients(
        lambda xs: (NumpySlope.apply(xs[0]).sum(), None), [x]
    )[0],
}


@pytest.mark.parametrize("name", RERUN | CALLED)
def test_any_function_gives_its_own_results_which_later_calls_leave_alone(name):
    plain = (RERUN | CALLED)[name]
    counted, inputs = Counted(plain), draws(40)
    fast = compiled(counted)
    results = [fast(x) for x in inputs]
    torch.testing.assert_close(inputs, draws(40), rtol=0, atol=0)
    torch.testing.assert_close(results, [plain(x) for x in inputs], rtol=0, atol=0)
    assert counted.calls == (5 if name in RERUN else 40)


def test_random_numbers_stay_random():
    fast = compiled(lambda x: x + torch.randn_like(x))
    assert len({float(fast(torch.zeros(()))) for _ in range(20)}) == 20


def test_a_function_that_turns_out_impure_is_called_again_with_a_warning(caplog):
    factor = [1.0]
    fast = compiled(lambda x: x * factor[0])
    for _ in range(10):
        fast(torch.ones(()))
    factor[0] = 2.0
    assert [float(fast(torch.ones(()))) for _ in range(300)][-40:] == [2.0] * 40
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_a_debugger_sees_every_call(monkeypatch):
    counted = Counted(torch.exp)
    fast = compiled(counted)
    monkeypatch.setattr(sys, "gettrace", lambda: print)
    for x in draws(20):
        fast(x)
    assert counted.calls == 20


def test_shapes_threads_and_copies_do_not_mix():
    fast = compiled(torch.exp)
    inputs = [x[: 1 + i % 3] for i, x in enumerate(draws(600, (3, 500)))]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fast, inputs))
    torch.testing.assert_close(results, [x.exp() for x in inputs], rtol=0, atol=0)
    assert torch.equal(copy.deepcopy(fast)(inputs[0]), results[0])


def test_an_error_while_recording_is_the_functions_own():
    fast = compiled(lambda x, index: x.gather(0, index))
    for _ in range(3):
        fast(torch.ones(2), torch.tensor([1]))
    with pytest.raises(RuntimeError, match="out of bounds"):
        fast(torch.ones(2), torch.tensor([2]))


def test_recording_does_not_import_torchs_compiler():
    script = (
        "import sys, torch; from rlcore_torch.backend import TorchBackend\n"
        "fast = TorchBackend().compile(torch.exp, small=True)\n"
        "[fast(torch.ones(2)) for _ in range(8)]; sys.exit('torch._dynamo' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False, timeout=120).returncode == 0


def test_a_debugger_that_uses_monitoring_sees_every_call(monkeypatch):
    tools = SimpleNamespace(DEBUGGER_ID=0, get_tool={0: "pdb"}.get)
    monkeypatch.setattr(sys, "monitoring", tools, raising=False)
    fast = compiled(counted := Counted(torch.exp))
    for x in draws(20):
        fast(x)
    assert counted.calls == 20


def running_mean():
    mean = torch.zeros(3)
    return lambda x: x - mean.lerp_(x.mean(0), 0.1), [mean]


def only_noted():
    total = torch.zeros(())
    return lambda x: (total.add_(x.sum()), x * 2)[1], [total]


def batch_norm():
    mean, variance = torch.zeros(3), torch.ones(3)
    return lambda x: F.batch_norm(x, mean, variance, training=True), [mean, variance]


def in_a_constant():
    return lambda x: torch.tensor([1.0, 2, 3]).add_(x[0]), []


@pytest.mark.parametrize("make", [running_mean, only_noted, batch_norm, in_a_constant])
def test_a_function_that_keeps_state_in_tensors_gives_the_plain_numbers(make):
    (plain, state), (other, its_state) = make(), make()
    fast = compiled(other)
    for x in draws(20):
        torch.testing.assert_close((fast(x), its_state), (plain(x), state), rtol=0, atol=0)


LOSSES = {
    **{x: getattr(F, x) for x in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")},
    **{x: getattr(F, x) for x in ("binary_cross_entropy_with_logits", "soft_margin_loss")},
    **{x: getattr(F, x) for x in ("cross_entropy", "cosine_similarity", "pairwise_distance")},
    "binary_cross_entropy": lambda x, y: F.binary_cross_entropy(x.sigmoid(), y),
    "nll_loss": lambda x, y: F.nll_loss(x, y.argmax(1)),
    "kl_div": lambda x, y: F.kl_div(x, y, reduction="batchmean"),
    "layer_norm": lambda x, y: F.layer_norm(x, (3,)) * y,
    "logsigmoid": lambda x, y: F.logsigmoid(x) * y,
    "spread": lambda x, y: x.std() + x.logsumexp(1) + x.norm() + F.normalize(x).cumsum(1).sum(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LOSSES)
def test_torchs_own_losses_give_their_gradients_and_print_nothing(name, capfd):
    def plain(x, y):
        return TorchBackend().gradients(lambda xs: (v := LOSSES[name](xs[0], y).sum(), v), [x])

    fast = compiled(plain)
    for x, y in zip(draws(12), draws(12).flip(0).sigmoid(), strict=True):
        torch.testing.assert_close(fast(x, y), plain(x, y), rtol=0, atol=0)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("removal", "said"),
    [
        ("del torch._fused_adam_", "no fused Adam"),
        ("del torch._foreach_copy_", "cannot record"),
        ("del torch.utils._python_dispatch.TorchDispatchMode", "cannot record"),
    ],
)
def test_a_torch_that_lacks_a_private_name_trains_and_says_so_once(removal, said):
    script = (
        f"import torch, torch.utils._python_dispatch, rlcore; {removal}\n"
        "from rlcore.testing import REFERENCE, RandomEnv, first_batches\n"
        "config = dict(framework='torch', env=RandomEnv, model=dict(fcnet_hiddens=[128, 128]))\n"
        "(batch,), policy = first_batches(REFERENCE, config), "
        "rlcore.build(REFERENCE, config).get_policy()\n"
        "[policy.learn_on_batch(batch) for _ in range(10)]; print(policy.num_updates)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "10\n"
    (line,) = done.stderr.splitlines()
    assert said in line
