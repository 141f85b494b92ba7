"""The HTTP protocol's figures. All traffic stays on loopback.

python benchmarks/serving.py speed       one client's latency; CPU time with 64, beside a constant
python benchmarks/serving.py memory      200,000 episodes, a tenth of them abandoned
python benchmarks/serving.py learning    CartPole through the JavaScript client, and in process
"""

import argparse
import itertools
import json
import re
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
from gymnasium import spaces

import rlcore
from rlcore.testing import RandomEnv

CLIENTS = Path(__file__).parent.parent / "examples" / "clients"
RLCORE = [sys.executable, "-m", "rlcore"]
HEAD = (
    b"POST /act HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%b"
)
CONSTANT = """
import socket
from aiohttp import web

async def act(request):
    return web.Response(body=b'{"action": 0}', headers={"Content-Type": "application/json"})

application, listening = web.Application(), socket.create_server(("127.0.0.1", 0))
application.router.add_post("/act", act)
print(f"http://127.0.0.1:{listening.getsockname()[1]}", flush=True)
web.run_app(application, sock=listening, access_log=None, print=None)
"""


@contextmanager
def started(*command):
    """The process, and the port that it says it has."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes) as process:
        try:
            said = (re.search(r"http://127.0.0.1:(\d+)", line) for line in process.stdout)
            yield process, int(next(filter(None, said))[1])
        finally:
            process.kill()


def drive(port, players, requests=None):
    """Each player yields bodies and is sent the answers' bodies, on a connection of its own."""
    selector, answered = selectors.DefaultSelector(), 0
    for player in players:
        connection, body = socket.create_connection(("127.0.0.1", port)), next(player)
        selector.register(connection, selectors.EVENT_READ, player)
        connection.sendall(HEAD % (len(body), body))
    while selector.get_map() and answered != requests:
        for key, _ in selector.select()[: requests and requests - answered]:
            answer, answered = key.fileobj.recv(4096), answered + 1
            while not answer.endswith(b"}"):
                answer += key.fileobj.recv(4096) or sys.exit("The server has gone.")
            assert answer.startswith(b"HTTP/1.1 200"), answer
            if body := key.data.send(answer.partition(b"\r\n\r\n")[2]):
                key.fileobj.sendall(HEAD % (len(body), body))
            else:
                selector.unregister(key.fileobj).fileobj.close()
    for key in selector.get_map().values():
        key.fileobj.close()


def pole(names, seconds=None):
    """Episodes of 100 steps, with observations of four numbers of full precision."""
    shown = [
        json.dumps(x).encode() for x in np.random.default_rng(0).normal(size=(101, 4)).tolist()
    ]
    rests = [b""] + [b', "reward": 1.0'] * 99 + [b', "reward": 1.0, "terminated": true']
    for name in names:
        for step in range(101):
            began, fields = time.perf_counter(), (name, step, shown[step], rests[step])
            yield b'{"episode": "pole-%d", "step": %d, "observation": %b%b}' % fields
            if seconds is not None:
                seconds.append(time.perf_counter() - began)


def speed(flags, folder):
    with rlcore.build("PPO", {"framework": "numpy", "seed": 0}, "CartPole-v1") as trainer:
        trainer.train()
        trainer.save(folder)
    names, found = itertools.count(), {"rlcore": [], "constant": []}
    with (
        started(*RLCORE, "serve", folder, "--port", 0) as ours,
        started(sys.executable, "-c", CONSTANT) as constant,
    ):
        for _ in range(flags.turns):
            for name, (process, port) in zip(found, (ours, constant), strict=True):
                drive(port, [pole(names, seconds := [])], 5100)
                before = sum(psutil.Process(process.pid).cpu_times()[:2])
                drive(port, [pole(names) for _ in range(64)], 30_000)
                spent = sum(psutil.Process(process.pid).cpu_times()[:2]) - before
                found[name].append([*np.percentile(seconds[100:], [50, 99]), spent / 30_000])
    for name, turns in found.items():
        middle, tail, cpu = np.median(turns, 0) * [1e3, 1e3, 1e6]
        print(
            f"{name}: one client {middle:.2f} ms, p99 {tail:.2f} ms; 64 clients {cpu:.0f} us of CPU"
        )
    ratios = [a[2] / b[2] for a, b in zip(*found.values(), strict=True)]
    print("CPU beside the constant, by turn:", *(f"{x:.2f}" for x in ratios))


def memory(flags, folder):
    """An LSTM's second action depends on both observations, so each answer shows whose it is."""
    rng, box = np.random.default_rng(0), spaces.Box(-np.inf, np.inf, (2,))
    config = {"env_config": {"observation_space": box, "action_space": box}, "framework": "numpy"}
    config["model"] = {"use_lstm": True, "lstm_cell_size": 64}
    with rlcore.build("PPO", config | {"observation_filter": "NoFilter"}, RandomEnv) as trainer:
        weights = trainer.get_policy().get_weights()
        noisy = {k: x + rng.normal(0, 0.2, x.shape) * (x.ndim == 2) for k, x in weights.items()}
        trainer.get_policy().set_weights(noisy)
        policy = rlcore.load_policy(trainer.save(folder))
    shown = rng.normal(size=(2, flags.episodes, 2)).round(3)
    first, state, _ = policy.compute_actions(shown[0], full_fetch=True)
    expected = np.array([first, policy.compute_actions(shown[1], state)[0]])
    given, numbers, sizes = np.full_like(expected, np.nan), iter(range(flags.episodes)), []

    def player(server):
        for number in numbers:
            if (number + 1) % (flags.episodes // 10) == 0:
                sizes.append(server.memory_info().rss / 2**20)
            start = b'{"episode": "%d", "reward": 0, "step": ' % number
            for step in (0, 1):
                body = b'%d, "observation": [%.3f, %.3f]}' % (step, *shown[step, number])
                given[step, number] = json.loads((yield start + body))["action"]
            if number % 10:
                last = yield start + b'2, "observation": [0, 0], "terminated": true}'
                assert json.loads(last) == {"action": None}
        yield None

    with started(*RLCORE, "serve", folder, "--port", 0, "--episode-timeout-s", 3) as (
        process,
        port,
    ):
        drive(port, [player(psutil.Process(process.pid)) for _ in range(64)])
        time.sleep(4)
        print(urlopen(f"http://127.0.0.1:{port}/health").read().decode())
    wrong = np.count_nonzero(~np.isclose(given, expected, atol=1e-4).all(-1))
    alike = np.count_nonzero(np.isclose(given[:, 1:], expected[:, :-1], atol=1e-4).all(-1))
    print(f"{wrong} wrong answers of {2 * flags.episodes:,}; {alike} would pass for a neighbour's")
    print("MB after each tenth:", *(f"{x:.1f}" for x in sizes))


def learning(flags, folder):
    """Steps until the last 100 episodes' mean return is 475, at the defaults."""
    env_config = {
        "port": 0,
        "observation_space": {"type": "Box", "shape": [4]},
        "action_space": {"type": "Discrete", "n": 2},
    }

    def solved(trainer):
        while (result := trainer.train())["timesteps_total"] < 300_000:
            if result["episode_reward_mean"] >= 475 and result["episodes_in_window"] == 100:
                break
        return result["timesteps_total"]

    for algorithm in flags.algorithms:
        steps = {"in process": [], "client": []}
        for seed in flags.seeds:
            config = {"seed": seed, "framework": flags.framework}
            with rlcore.build(algorithm, config, "CartPole-v1") as trainer:
                steps["in process"].append(solved(trainer))
                poles = flags.poles or trainer.settings.num_envs_per_worker
            with rlcore.build(
                algorithm, config | {"env_config": env_config}, "external"
            ) as trainer:
                url = trainer.workers.local_worker().source.url
                command = "node", CLIENTS / "cartpole.js", "--url", url, "--poles", poles
                command = list(map(str, [*command, "--seed", seed]))
                with subprocess.Popen(command, stdout=subprocess.DEVNULL) as client:
                    try:
                        steps["client"].append(solved(trainer))
                    finally:
                        client.kill()
            print(algorithm, f"with {poles} poles:", steps, flush=True)
        here, there = map(statistics.median, steps.values())
        print(f"{algorithm}: the client's median is {there / here:.2f} times that in process")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["speed", "memory", "learning"])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=200_000)
    parser.add_argument("--algorithms", nargs="+", default=["PPO", "DQN"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--poles", type=int, help="By default, as many as a run in process has.")
    parser.add_argument("--framework", default="torch")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        globals()[flags.what](flags, Path(scratch, "policy"))
