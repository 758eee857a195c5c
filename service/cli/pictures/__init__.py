"""Pictures of results. Matplotlib is imported only to draw one."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from service.cli.outputs import Output
from service.cli.process import Misuse
from service.cli.terminal import progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE: Any = {
    # Users' names are plain text, even with a $ in them.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "date.converter": "concise",
    "savefig.dpi": 130,
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
}


class Picture(Output):
    POINTS = 4000  # in a panel, which is more than it has pixels across

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._format = Path(name).suffix.lower().removeprefix(".")
        if self._format not in ("png", "svg", "pdf"):
            raise Misuse("argument --plot: give a file that ends in .png, .svg or .pdf")

    def save(self, draw: Callable[[Figure], None]) -> None:
        from matplotlib import style
        from matplotlib.figure import Figure

        with progress("Drawing"), style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            draw(figure := Figure(layout="constrained"))
            figure.savefig(buffer := io.BytesIO(), format=self._format)
        self.write([buffer.getvalue()])
