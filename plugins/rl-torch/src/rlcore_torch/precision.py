"""True float32 on a GPU, where cuDNN by default keeps 10 bits of its factors (TF32)."""

import threading
from contextlib import ExitStack
from typing import Any

import torch


def _turn_off_tf32(undo: ExitStack) -> None:
    """Torch has older and newer switches, and refuses to read the older once they disagree."""
    backends: Any = torch.backends
    try:
        convolutions, products = backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32
        level = torch.get_float32_matmul_precision()
    except RuntimeError:
        for part in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
            undo.callback(setattr, part, "fp32_precision", part.fp32_precision)
            part.fp32_precision = "ieee"
        return
    if convolutions:
        undo.callback(setattr, backends.cudnn, "allow_tf32", True)
        backends.cudnn.allow_tf32 = False
    if products:
        undo.callback(torch.set_float32_matmul_precision, level)
        torch.set_float32_matmul_precision("highest")


class _TrueFloat32:
    """The switches are the whole process's, so the last thread to leave puts them back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                _turn_off_tf32(self._undo)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


true_float32 = _TrueFloat32()
