"""The far side of an actor: a process that holds one object, and how its answers come back.

Every answer is `(True, result)` or `(False, (traceback, pickled exception))`.
"""

import os
import pickle
import socket
import sys
import traceback
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

import cloudpickle

from rlcore._base.errors import Error, WorkerError

BUILD = "__init__"
"""The call that makes the object, from its pickled builder and its generation."""
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
"""JAX would try the GPU that it cannot see, and fail."""
_held: Any = None


def answer(pickler: Any, method: str, *args: Any) -> tuple[bool, Any]:
    """`pickler` is the cloudpickle that sent the builder, and so knows the user's classes."""
    global _held
    try:
        if method == BUILD:
            from threadpoolctl import threadpool_limits

            threadpool_limits(1)
            _held = pickle.loads(args[0])(args[1])
            return True, None
        if method == "close" and not hasattr(_held, method):
            return True, None
        return True, getattr(_held, method)(*args)
    except Exception as error:
        text, pickled = traceback.format_exc(), b""
        with suppress(Exception):
            pickled = pickler.dumps(error)
        return False, (text, pickled)


def raised_on(name: str, text: str, pickled: bytes) -> BaseException:
    """The exception that a failed answer stands for."""
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        return WorkerError(f"{name.capitalize()} failed:\n{text}")
    if not isinstance(error, Error):
        error.add_note(f"It was raised on {name}:\n{text}")
    return error


def serve() -> None:
    """As a child process, answer calls until the parent closes the pipe or dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the object prints must not reach the pipe.
    with suppress(EOFError, OSError):
        while True:
            answers.write(cloudpickle.dumps(answer(cloudpickle, *pickle.load(sys.stdin.buffer))))
            answers.flush()
    answer(cloudpickle, "close")


@cache
def ray_class() -> Any:
    """It is local, and so pickled whole: `hello` can report that a node lacks rlcore itself."""
    import ray

    class Host:
        def hello(self, packages: list[str], path: list[str], has_gpu: bool) -> Any:
            sys.path += [entry for entry in path if entry not in sys.path]
            if not has_gpu:
                os.environ.update(NO_GPU)
            versions = {}
            for package in packages:
                with suppress(metadata.PackageNotFoundError):
                    versions[package] = metadata.version(package)
            node = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
            return True, (ray.get_runtime_context().get_node_id(), os.getpid(), node, versions)

        def call(self, apart: int, method: str, *args: Any) -> Any:
            """The result's last `apart` values are returned as objects of their own."""
            from rlcore._actors import host

            ok, result = host.answer(ray.cloudpickle, method, *args)
            if not apart:
                return ok, result
            return ((True, result[0]), *result[1:]) if ok else ((False, result), *[None] * apart)

    # Ray would keep a record of every call, which costs time and memory for nothing.
    options: dict[str, Any] = {"enable_task_events": False}
    return ray.remote(**options)(Host)
