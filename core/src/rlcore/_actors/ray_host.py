"""The Ray actor class that holds any of our objects."""

from functools import cache
from typing import Any

import ray


@cache
def host_class() -> Any:
    """Every answer is `(True, result)` or `(False, (traceback, pickled exception))`.

    The class is local to this function and uses nothing of rlcore, so that it is pickled whole and
    can report that a node lacks rlcore itself.
    """

    class Host:
        def hello(self, packages: list[str], path: list[str], has_gpu: bool) -> Any:
            import os
            import socket
            import sys
            from importlib import metadata

            sys.path += [entry for entry in path if entry not in sys.path]
            if not has_gpu:
                os.environ["CUDA_VISIBLE_DEVICES"] = ""
            versions = {}
            for package in packages:
                try:
                    versions[package] = metadata.version(package)
                except metadata.PackageNotFoundError:
                    continue
            node = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
            return True, (ray.get_runtime_context().get_node_id(), os.getpid(), node, versions)

        def build(self, shipped: bytes, generation: int) -> Any:
            import pickle

            def build() -> None:
                from threadpoolctl import threadpool_limits

                threadpool_limits(1)
                self.held = pickle.loads(shipped)(generation)

            return self.attempt(build)

        def call(self, method: str, *args: Any) -> Any:
            return self.attempt(lambda: getattr(self.held, method)(*args))

        @ray.method(num_returns=2)
        def call_by_reference(self, method: str, *args: Any) -> Any:
            ok, result = self.call(method, *args)
            return ((True, result[0]), result[1]) if ok else ((False, result), None)

        def close(self) -> Any:
            return self.attempt(getattr(getattr(self, "held", None), "close", lambda: None))

        def attempt(self, work: Any) -> Any:
            import traceback

            try:
                return True, work()
            except Exception as error:
                try:
                    pickled = ray.cloudpickle.dumps(error)
                except Exception:
                    pickled = b""
                return False, (traceback.format_exc(), pickled)

    # Ray would keep a record of every call, which costs time and memory for nothing.
    options: dict[str, Any] = {"enable_task_events": False}
    return ray.remote(**options)(Host)
