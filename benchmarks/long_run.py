"""Train for a long time, and compare each process's memory late in the run with early in it.

    python benchmarks/long_run.py IMPALA --env CartPole-v1 --minutes 30 --set num_workers=2
    python benchmarks/long_run.py APEX --env CartPole-v1 --minutes 30 --preset small
    python benchmarks/long_run.py IMPALA --env ALE/Pong-v5 --minutes 10 --preset atari-84

"Early" is the second quarter of the run, when buffers have filled, and "late" is the last. Memory
is each process's own (USS), which leaves out the object store; that has a row of its own.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict

import psutil

import rlcore
from rlcore.api import parse_assignments, read_preset


def memory_now():
    """Megabytes by process."""
    me, found = psutil.Process(), {}
    for process in (me, *me.children(recursive=True)):
        try:
            name = "driver" if process is me else f"{process.name()[:14]} {process.pid}"
            found[name] = process.memory_full_info().uss / 1e6
        except psutil.Error:
            continue
    if "ray" in sys.modules:
        from ray._private import internal_api

        address = sys.modules["ray"].get_runtime_context().gcs_address
        reply = internal_api.get_memory_info_reply(internal_api.get_state_from_address(address))
        found["object store"] = reply.store_stats.object_store_bytes_used / 1e6
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("algorithm")
    parser.add_argument("--env", required=True)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--preset")
    parser.add_argument("--set", action="append", default=[])
    args = parser.parse_args()
    config = read_preset(args.algorithm, args.preset).config if args.preset else {}
    config |= {"seed": 0} | parse_assignments("--set", args.set, nest=True)

    quarters = defaultdict(lambda: defaultdict(list))
    with rlcore.build(args.algorithm, config, args.env) as trainer:
        began, measured = time.monotonic(), -1.0
        while (done := (time.monotonic() - began) / (60 * args.minutes)) < 1:
            result = trainer.train()
            if done - measured > 0.01:
                measured = done
                for name, megabytes in memory_now().items():
                    quarters[name][int(4 * done)].append(megabytes)
    print(
        f"{result['timesteps_total']:,} steps, {result['info']['num_updates']:,} updates, "
        f"return {result['episode_reward_mean']:.1f}, {result['num_worker_restarts']} restarts"
    )
    print(f"{'':24}{'early MB':>10}{'late MB':>10}{'ratio':>8}")
    for name, samples in quarters.items():
        if samples[1] and samples[3]:
            early, late = (statistics.median(samples[quarter]) for quarter in (1, 3))
            print(f"{name:24}{early:10.1f}{late:10.1f}{late / early if early else 1:8.2f}")


if __name__ == "__main__":
    main()
