"""`rlcore.run` in a real terminal and a real notebook."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

RUN = "rlcore.run('IMPALA', {'env': 'CartPole-v1', 'framework': 'numpy'}, {'training_iteration': 3}"


def in_terminal(*arguments, folder):
    ours, theirs = pty.openpty()
    env, chunks = os.environ | {"TERM": "xterm", "COLUMNS": "120"}, []
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=theirs, cwd=folder, env=env
    ) as child:
        os.close(theirs)
        with suppress(OSError):
            chunks.extend(iter(lambda: os.read(ours, 4096), b""))
    os.close(ours)
    assert child.returncode == 0
    return b"".join(chunks).decode()


def test_a_terminal_shows_the_live_view_unless_it_is_turned_off(tmp_path):
    shown = in_terminal("-c", f"import rlcore; {RUN})", folder=tmp_path)
    assert "3 / 3" in shown
    assert "█" in shown
    assert in_terminal("-c", f"import rlcore; {RUN}, progress=False)", folder=tmp_path) == ""


def test_seeds_share_one_live_view(tmp_path):
    line = "-m rlcore train IMPALA --env CartPole-v1 --framework numpy --seeds 2"
    shown = in_terminal(*line.split(), "--stop=training_iteration=2", folder=tmp_path)
    assert shown.rpartition("IMPALA: 2 seeds")[2].count("iteration 2  steps") == 2


def test_a_notebook_has_one_picture_that_is_drawn_again(tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    cells = [f"import rlcore; results = {RUN}{more})" for more in ("", ", progress=False")]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path)
    (output,), silent = (cell.outputs for cell in notebook.cells)
    assert "iteration 3  steps" in output.data["text/plain"]
    assert "█" in output.data["text/html"]
    assert silent == []
