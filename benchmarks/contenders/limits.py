"""What the machine allows: the parts of a run, each timed alone and with no library around it."""

import time

import gymnasium
import numpy as np
import torch
from torch import nn


def seconds_each(work, count):
    work()
    began = time.perf_counter()
    for _ in range(count):
        work()
    return (time.perf_counter() - began) / count


def actor_critic_step(network, optimizer, obs, actions, logp, rewards, discounts):
    """One V-trace update on [T + 1, B] observations."""
    logits, values = network(obs.flatten(0, 1))
    values = values.view(obs.shape[:2])
    log_probs = logits.view(*obs.shape[:2], -1)[:-1].log_softmax(-1)
    taken = log_probs.gather(-1, actions[..., None])[..., 0]
    with torch.no_grad():
        rhos = (taken - logp).exp().clamp(max=1)
        errors = rhos * (rewards + discounts * values[1:] - values[:-1])
        sums, traces = np.zeros(values.shape, np.float32), (discounts * rhos).cpu().numpy()
        for t, error in reversed(list(enumerate(errors.cpu().numpy()))):
            sums[t] = error + traces[t] * sums[t + 1]
        targets = values + torch.from_numpy(sums).to(values.device)
        advantages = rhos * (rewards + discounts * targets[1:] - values[:-1])
    entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
    value_loss = (values[:-1] - targets[:-1]).square().mean()
    optimizer.zero_grad()
    (-(taken * advantages).mean() + 0.025 * value_loss - 0.01 * entropy).backward()
    nn.utils.clip_grad_norm_(network.parameters(), 0.5)
    optimizer.step()


class TwoMlps(nn.Module):
    def __init__(self):
        super().__init__()
        self.policy, self.value = (
            nn.Sequential(
                nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, n)
            )
            for n in (2, 1)
        )

    def forward(self, obs):
        return self.policy(obs), self.value(obs)


def impala(seed, steps, native, width=64, length=32):
    """CartPole alone, plus a NumPy forward pass with its draw, plus a training step in torch."""
    torch.set_num_threads(1)
    rng, network, count = np.random.default_rng(seed), TwoMlps(), steps // (width * length)
    envs = gymnasium.make_vec("CartPole-v1", width, "vector_entry_point" if native else "sync")
    obs, _ = envs.reset(seed=seed)

    def step():
        # A controller that balances, as a trained policy does, so that resets are as rare.
        nonlocal obs
        obs = envs.step((obs[:, 2] + obs[:, 3] > 0).astype(np.int64))[0]

    w0, b0, w1, b1, w2, b2 = (p.detach().numpy().T.copy() for p in network.policy.parameters())

    def act():
        logits = np.tanh(np.tanh(obs @ w0 + b0) @ w1 + b1) @ w2 + b2
        actions = (logits + rng.gumbel(size=logits.shape)).argmax(1)
        return logits[np.arange(width), actions] - np.log(np.exp(logits).sum(1))

    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    ones = torch.ones(length, width)
    batch = torch.randn(length + 1, width, 4), ones.long(), -0.7 * ones, ones, 0.99 * ones
    learning = seconds_each(lambda: actor_critic_step(network, optimizer, *batch), count)
    sampling = seconds_each(step, count * length) + seconds_each(act, count * length)
    return {"rate": width * length / (length * sampling + learning)}


def pipeline(seed, steps):
    """Unpack and join the fragments of examples/fast_image.py."""
    import lz4.block

    obs = np.zeros((101, 10, 84, 84, 4), np.float32)
    packed = lz4.block.compress(obs.data)

    def unpack_and_join():
        unpacked = np.frombuffer(lz4.block.decompress(packed), obs.dtype).reshape(obs.shape)
        return np.concatenate([unpacked], axis=1)

    return {"rate": 1000 / seconds_each(unpack_and_join, steps // 1000)}
