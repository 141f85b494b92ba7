"""A Ray cluster of three hosts: network namespaces on one bridge, with no route out."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytestmark = [pytest.mark.faults, pytest.mark.ray]
HEAD = "192.0.2.1:6379"
# `ray start`, without the dashboard process and its requests to cloud metadata services.
RAY = (
    "from ray._private.node import Node; Node.start_api_server = lambda *a, **k: None; "
    "from ray.scripts.scripts import main; main()"
)


def ip(*words):
    subprocess.run(["ip", *" ".join(words).split()], check=True)


class Cluster:
    def __init__(self, folder):
        self.names = [f"rlcore{os.getpid()}-{i}" for i in range(3)]
        self.folder, self.made, self.nodes = folder, [], []
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | {
            "HOME": str(folder),
            "RAY_AUTH_MODE": "disabled",
            "RAY_USAGE_STATS_ENABLED": "0",
        }

    def on(self, host):
        return ["ip", "netns", "exec", self.names[host]]

    def add_host(self, name):
        ip("netns add", name)
        self.made.append(name)
        ip("-n", name, "link set lo up")

    def start_node(self, host, options, env):
        options += " --object-store-memory 200000000 --block"
        command = [sys.executable, "-c", RAY, "start", *options.split()]
        log = self.folder / f"host{host}.log"
        with log.open("w") as out:
            self.nodes.append(
                subprocess.Popen(
                    [*self.on(host), *command, "--resources", '{"TPU": 0}'],
                    env=self.env | {"PYTHONUNBUFFERED": "1"} | env,
                    stdout=out,
                    stderr=out,
                )
            )
        deadline = time.monotonic() + 120
        while "--block" not in log.read_text():
            assert self.nodes[-1].poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)

    def start(self, third_hosts_env):
        for name in self.names:
            self.add_host(name)
        head = self.names[0]
        ip("-n", head, "link add lan type bridge")
        for host, name in enumerate(self.names):
            if host:
                ip("-n", head, f"link add port{host} type veth peer name lan netns", name)
                ip("-n", head, f"link set port{host} master lan up")
            ip("-n", name, f"address add 192.0.2.{host + 1}/24 dev lan")
            ip("-n", name, "link set lan up")
            role = f"--address {HEAD} --num-cpus 2" if host else "--head --port 6379 --num-cpus 1"
            options = f"{role} --node-ip-address 192.0.2.{host + 1}"
            self.start_node(host, options, third_hosts_env if host == 2 else {})

    def cut_off(self, host):
        ip("-n", self.names[0], f"link set port{host} down")

    def stop(self):
        for name in self.made:
            for pid in subprocess.check_output(["ip", "netns", "pids", name]).split():
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(int(pid)).kill()
            ip("netns delete", name)
        for node in self.nodes:
            node.wait()


@pytest.fixture
def cluster(namespaces, tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.stop()


WHERE = """
from ray.util import get_node_ip_address

class Where:
    def on_episode_end(self, episode):
        episode.custom_metrics["carried"] = 1

    def on_train_result(self, trainer, result):
        if result["training_iteration"] == 1:
            result["hosts"] = trainer.workers.foreach_worker(lambda _: get_node_ip_address())
"""


@pytest.mark.parametrize(
    ("algorithm", "bar"),
    [
        ("IMPALA --set num_workers=4", 400),
        (
            "APEX --preset small --set num_workers=3 --set optimizer.num_replay_buffer_shards=1 "
            "--set replay_shard_nodes=[192.0.2.1]",
            100,
        ),
    ],
    ids=["IMPALA", "APEX"],
)
def test_training_spreads_over_the_hosts_and_goes_on_when_one_is_cut_off(
    cluster, cli, algorithm, bar
):
    cluster.start({})
    (cli.folder / "where.py").write_text(WHERE)  # Only the driver can import this.
    process = cli.start(
        f"train {algorithm} --env CartPole-v1 --framework numpy --seed 0 --address {HEAD} --json "
        "--set callbacks=where:Where --set sample_timeout_s=15 --stop time_total_s=400 --out r",
        prefix=cluster.on(0),
        env=cluster.env,
        stderr=(cli.folder / "errors").open("w"),
    )

    def until(condition):
        for line in process.stdout:
            if condition(result := json.loads(line)):
                return result
        pytest.fail((cli.folder / "errors").read_text())

    assert {"192.0.2.2", "192.0.2.3"} <= set(until(bool)["hosts"])
    until(lambda result: result["custom_metrics"])
    cluster.cut_off(2)
    lost = until(lambda result: result["num_worker_restarts"])
    until(
        lambda result: (
            result["timesteps_total"] > lost["timesteps_total"] + 20_000
            and result["episode_reward_mean"] >= bar
        )
    )
    process.terminate()
    assert process.wait(60) == 143


def test_a_cluster_that_cannot_serve_the_run_says_why(cluster, cli, tmp_path):
    (other := Path(tmp_path, "other", "rlcore_impala-9.9.dist-info")).mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: rlcore-impala\nVersion: 9.9\n")
    cluster.start({"PYTHONPATH": str(other.parent)})
    line = "train IMPALA --env CartPole-v1 --framework numpy --stop training_iteration=1"
    options = {"prefix": cluster.on(0), "env": cluster.env | {"RAY_ADDRESS": HEAD}}
    message = cli(f"{line} --set num_workers=6", status=2, **options).stderr
    assert "ask for 6 CPUs" in message
    message = cli(f"{line} --set num_workers=5", status=2, **options).stderr
    assert "(192.0.2.3) has rlcore-impala 9.9" in message


@pytest.mark.parametrize("version", [1, 2])
def test_an_autoscaler_is_waited_for(version, cluster, cli, tmp_path):
    """Ray's own fake provider, on a host that has only loopback."""
    head_id = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    worker = {"CPU": 2, "TPU": 0, "object_store_memory": 10**8}
    config = {
        "cluster_name": "fake",
        "max_workers": 1,
        "provider": {
            # By its own name, it would need a file that Ray's wheel lacks.
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": version == 2,
            "head_node_id": head_id,
        },
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": 1},
        },
        "head_node_type": "ray.head.default",
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    for kind in ("initialization", "setup", "head_setup", "worker_setup"):
        config[f"{kind}_commands"] = []
    config |= {"head_start_ray_commands": [], "worker_start_ray_commands": []}
    (file := tmp_path / "autoscaler.json").write_text(json.dumps(config))
    cluster.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    env["RAY_enable_autoscaler_v2"] = str(version - 1)
    if version == 2:
        env |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], head_id)
        env["RAY_NODE_TYPE_NAME"] = "ray.head.default"
    cluster.add_host(cluster.names[0])
    cluster.start_node(0, f"--head --port 6379 --num-cpus 0 --autoscaling-config {file}", env)
    line = "train IMPALA --env CartPole-v1 --framework numpy --stop training_iteration=1 --json"
    options = {"prefix": cluster.on(0), "env": cluster.env | {"RAY_ADDRESS": "127.0.0.1:6379"}}
    assert json.loads(cli(f"{line} --set num_workers=2", **options).stdout)["timesteps_total"]
