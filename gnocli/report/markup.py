"""The elements of a self-contained page. All text passes through `render_tag`, which escapes it."""

import base64
import html
from collections.abc import Iterable, Sequence

_STYLE = """
:root { color-scheme: light; }
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2530; max-width: 62rem; margin: 2rem auto;
  padding: 0 1.2rem; overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; margin-bottom: .6rem; }
h2 { font-size: 1.25rem; margin: 2.4rem 0 .5rem; padding-top: 1rem; border-top: 1px solid #dde2e8; }
h3 { font-size: 1.05rem; margin: 1.8rem 0 .4rem; }
header { background: #f2f6fa; border-radius: 8px; padding: .4rem 1.3rem .7rem; }
div { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: .35rem .6rem; text-align: right; border-bottom: 1px solid #dde2e8; }
th { font-size: .85rem; color: #55606d; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
mark { padding: .1rem .6rem; border-radius: 1rem; background: #fbd9d5; white-space: nowrap; }
mark.accurate { background: #cdebd3; } mark.fair { background: #fdeec0; }
mark.constant { background: #dde2e8; }
small { display: block; color: #55606d; font-size: .87rem; margin: .6rem 0; }
section { display: grid;
  grid-template-columns: repeat(auto-fill, minmax(min(22rem, 100%), 1fr)); gap: 0 2rem; }
figure { margin: .8rem 0; break-inside: avoid; } figcaption { font-size: .9rem; font-weight: 600; }
img { width: 100%; }
"""


class Html(str):
    """Markup, as opposed to text."""


def render_document(title: str, *sections: Html) -> str:
    body = render_tag("body", render_tag("h1", title), *sections)
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{render_tag('title', title)}<style>{_STYLE}</style></head>{body}</html>\n"
    )


def render_tag(name: str, *children: str, css_class: str = "") -> Html:
    inner = "".join(child if isinstance(child, Html) else html.escape(child) for child in children)
    attribute = f' class="{css_class}"' if css_class else ""
    return Html(f"<{name}{attribute}>{inner}</{name}>")


def render_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    head = render_tag("tr", *(render_tag("th", column) for column in columns))
    return render_tag(
        "div",
        render_tag(
            "table", head, *(render_tag("tr", *(render_tag("td", cell) for cell in row)) for row in rows)
        ),
    )


def render_figure(caption: str, png: bytes) -> Html:
    image = f'<img alt="{html.escape(caption)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    return render_tag("figure", render_tag("figcaption", caption), Html(image))
