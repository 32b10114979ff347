"""HTML from text. Every function here escapes the text that it is given."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import NewType

from convfor.plot.common import Axes

Html = NewType("Html", str)

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin: 3rem 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dbe1; }
img { max-width: 100%; }
.scroll { overflow: auto; max-height: 32rem; margin-bottom: 1rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem 1.2rem .25rem 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid #e8ecef; overflow-wrap: break-word; }
th { position: sticky; top: 0; background: #fff; }
.warning { background: #fff3d6; border-left: 4px solid #d99100; padding: .6rem 1rem; }
.tiles { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(16rem, 1fr)); }
.tile { background: #f2f5f8; border-radius: 6px; padding: .7rem 1rem; }
.tile b { display: block; font-size: 1.6rem; }
figure { margin: 0; }
figcaption { font-size: .85rem; overflow-wrap: anywhere; }
"""


def page(title: str, parts: Iterable[Html]) -> str:
    """The whole document. Its policy lets it load nothing and run nothing."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    body = "\n".join(parts)
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n"
        f"<body>\n<h1>{escape(title)}</h1>\n{body}\n</body>\n</html>\n"
    )


def number(value: float, digits: int = 3) -> str:
    """A figure as a reader wants it."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


def percent(share: float) -> str:
    """A share in whole percent."""
    return f"{100 * share:.0f} %"


def rounded(code: str) -> str:
    """A parameter's code with three digits in each fraction."""
    return re.sub(r"\b\d+\.\d{3,}(e[+-]\d+)?", lambda found: f"{float(found[0]):.3g}", code)


def heading(text: str, level: int = 2) -> Html:
    """The title of a section."""
    return Html(f"<h{level}>{escape(text)}</h{level}>")


def paragraph(text: str, warning: bool = False) -> Html:
    """Some sentences."""
    return Html(('<p class="warning">' if warning else "<p>") + escape(text) + "</p>")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """A table, which scrolls if it is long."""

    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([line("th", header), *(line("td", cells) for cells in rows)])
    return Html(f'<div class="scroll"><table>\n{lines}\n</table></div>')


def tile(figure: str, meaning: str) -> Html:
    """One large figure."""
    return Html(f'<div class="tile"><b>{escape(figure)}</b>{escape(meaning)}</div>')


def tiles(parts: Iterable[Html]) -> Html:
    """Parts side by side, in as many rows as they need."""
    return Html('<div class="tiles">' + "\n".join(parts) + "</div>")


def picture(ax: Axes, description: str, caption: bool = False) -> Html:
    """The figure of some matplotlib axes, held in the page itself."""
    png = io.BytesIO()
    ax.figure.canvas.print_figure(png, format="png", dpi=110, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    below = f"<figcaption>{escape(description)}</figcaption>" if caption else ""
    return Html(f'<figure><img alt="{escape(description)}" src="{source}">{below}</figure>')
