"""A picture that is drawn again in its place, in a terminal or a notebook."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console, RenderableType
from rich.live import Live

from rlcore._views.progress import in_notebook, paced

Render = Callable[[int, bool], RenderableType]
"""It takes the width, and whether only ASCII can be shown."""
_REFRESH_S = 0.2
_PRE = '<pre style="line-height:1.1;font-family:monospace">{code}</pre>'


def _in_cell(render: Render) -> Callable[[], None]:
    """Rich's own way needs widgets, which not every notebook has."""
    handle = sys.modules["IPython.display"].DisplayHandle()
    calls = iter([handle.display])

    def draw() -> None:
        console = Console(file=io.StringIO(), record=True, width=100, force_jupyter=False)
        console.print(render(console.width, False))
        text = console.export_text(clear=False)
        html = console.export_html(code_format=_PRE, inline_styles=True)
        next(calls, handle.update)({"text/plain": text, "text/html": html}, raw=True)

    return draw


def _in_terminal(render: Render, live: Live) -> Callable[[], None]:
    console = live.console
    return lambda: live.update(render(console.width, console.options.ascii_only), refresh=True)


@contextmanager
def screen(render: Render) -> Iterator[Callable[[], object]]:
    """Give the function to call when something has changed."""
    with ExitStack() as stack:
        if in_notebook():
            draw = _in_cell(render)
        else:
            draw = _in_terminal(render, stack.enter_context(Live(auto_refresh=False)))
        draw()
        stack.callback(draw)
        yield paced(draw, _REFRESH_S)
