"""HTML rendering. No other module writes tags, so all text is escaped here."""

import warnings
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from io import BytesIO
from typing import Any

import pandas as pd

# Forbids scripts and network requests, whatever the page contains.
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLESHEET = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
img { max-width: 100%; vertical-align: top; margin-bottom: 1.2rem; }
pre, .table { overflow-x: auto; margin: 1rem 0; }
pre { background: #f6f6f6; padding: 1rem; font-size: 13px; white-space: pre-wrap; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #e5e5e5; text-align: left;
         max-width: 36rem; overflow-wrap: break-word; }
td.number, th.number { text-align: right; }
summary { cursor: pointer; }
@media print { h2 { break-after: avoid; } img, table { break-inside: avoid; } }
"""


class Html(str):
    """A string of markup, which `render_tag` does not escape again."""


def render_tag(name: str, *children: object, **attributes: str) -> Html:
    """Render an element, escaping its attributes and every child that is not `Html`."""
    content = "".join(
        child if isinstance(child, Html) else escape(str(child)) for child in children
    )
    attribute_text = "".join(
        f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items()
    )
    return Html(f"<{name}{attribute_text}>" + ("" if name == "img" else f"{content}</{name}>"))


def render_table(frame: pd.DataFrame) -> Html:
    """Render a DataFrame without its index."""
    css_classes = ["number" if dtype.kind in "fiu" else "text" for dtype in frame.dtypes]

    def render_row(cell_tag: str, values: Iterable[object]) -> Html:
        cells = (
            render_tag(cell_tag, _format_cell(value), class_=css_class)
            for value, css_class in zip(values, css_classes, strict=True)
        )
        return render_tag("tr", *cells)

    header = render_row("th", frame.columns)
    body = (render_row("td", values) for values in frame.itertuples(index=False, name=None))
    return render_tag("div", render_tag("table", header, *body), class_="table")


def render_figure(figure: Any, alt_text: str) -> Html:
    """Render a matplotlib figure as an embedded SVG image."""
    from matplotlib import rc_context  # An optional dependency.

    # Text stays text, because the browser has fonts for scripts that matplotlib lacks. The fixed
    # salt and the absent date make the output reproducible.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "covary"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer := BytesIO(), format="svg", dpi=120, metadata={"Date": None})
    data_url = f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
    return render_tag("img", src=data_url, alt=alt_text)


def render_document(title: str, elements: Iterable[Html]) -> str:
    """Render a complete page, with `title` as its title and first heading."""
    head = (
        '<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{render_tag('title', title)}\n<style>{_STYLESHEET}</style>"
    )
    body = "\n".join([render_tag("h1", title), *elements])
    page = f"<head>\n{head}\n</head>\n<body>\n{body}\n</body>"
    return f'<!DOCTYPE html>\n<html lang="en">\n{page}\n</html>\n'


def _format_cell(value: object) -> object:
    """Format a float with three decimals, or in scientific notation if it is a small p-value."""
    if not isinstance(value, float):
        return value
    return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:.3f}"
