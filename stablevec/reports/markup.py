"""HTML for the report. Plain strings are escaped wherever they go in, and `Html` is not."""

from collections.abc import Iterable, Sequence
from html import escape


class Html(str):
    """Text that is HTML already."""


def join(*parts: object) -> Html:
    return Html("".join(p if isinstance(p, Html) else escape(str(p)) for p in parts))


def tag(name: str, *content: object, **attributes: object) -> Html:
    """An element. The attribute `class_` is written `class`, and `data_label` is `data-label`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{pairs}>{join(*content)}</{name}>")


def block(title: str, note: object, *content: object) -> Html:
    """A chart or table under its title and a note on how to read it."""
    return tag("div", tag("h3", title), tag("p", note, class_="note"), *content, class_="block")


def table(names: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """On a narrow screen each row becomes a card, so each cell carries its column's name."""

    def line(cells: Sequence[object]) -> Html:
        pairs = zip(names, cells, strict=True)
        return tag("tr", *(tag("td", tag("div", cell), data_label=name) for name, cell in pairs))

    head = tag("thead", tag("tr", *(tag("th", name) for name in names)))
    return tag("table", head, tag("tbody", *map(line, rows)))


def lines(items: Iterable[object]) -> Html:
    return join(*(tag("div", item, class_="line") for item in items))


def document(title: str, *body: object) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"{tag('title', title)}<style>{STYLE}</style></head>{tag('body', *body)}</html>"
    )


STYLE = """
* { box-sizing: border-box }
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2430; background: #fff; max-width: 1040px;
       margin: 2em auto 4em; padding: 0 16px; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 1.7em }
h2 { margin: 2em 0 0; padding-bottom: .2em; font-size: 1.35em; border-bottom: 2px solid #e3e5ea }
h3 { margin: 1.4em 0 0; font-size: 1.05em }
p { margin: .3em 0 .7em; max-width: 48em }
a { color: #1d4ed8 }
nav { display: flex; flex-wrap: wrap; gap: .3em 1.4em; margin-top: 1.2em }
code { font-size: .88em; background: #fff; border: 1px solid #d5d8df; border-radius: 4px;
       padding: .25em .5em; display: inline-block }
.note, .figures span { color: #5b6270; font-size: .92em }

#verdict { margin: 1em 0; padding: 1em 1.2em .6em; border-left: 6px solid; border-radius: 6px }
#verdict h2 { margin: 0; border: 0 }
#verdict h3 { margin-top: .9em }
#verdict.act { background: #fef2f2; border-color: #dc2626 }
#verdict.check { background: #fffbeb; border-color: #d97706 }
#verdict.fine { background: #f0fdf4; border-color: #16a34a }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: .7em }
.figures div { border: 1px solid #e3e5ea; border-radius: 6px; padding: .5em .8em }
.figures b { display: block; font-size: 1.3em }

.pair { display: grid; gap: 0 2.5em; grid-template-columns: 1fr 1fr }
.pair .block { display: grid; grid-row: span 3; grid-template-rows: subgrid; min-width: 0 }
svg { display: block; width: 100%; height: auto }
.map { border: 1px solid #e3e5ea; border-radius: 6px }
.map text { paint-order: stroke; stroke: #fff; stroke-width: 3.5px; stroke-linejoin: round;
            font-size: 13px; fill: #1f2430; dominant-baseline: central }
.map .dots { stroke-width: 7px; stroke-linecap: round; opacity: .75 }
.map .number, .numbered { display: none }
.key span { margin-right: 1.2em; white-space: nowrap }
.key i { display: inline-block; width: .7em; height: .7em; margin-right: .4em; border-radius: 50% }
.bar { height: .45em; min-width: 2px; border-radius: 2px; background: #2563eb }

table { border-collapse: collapse; width: 100%; font-size: .92em;
        font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .4em 1.2em .4em 0;
         border-bottom: 1px solid #e3e5ea }
th { color: #5b6270; font-weight: 600; white-space: nowrap }
td { white-space: pre-wrap; min-width: 6.5em }
.line { padding-left: 1em; text-indent: -1em }
time { white-space: nowrap }
summary { margin: .6em 0; color: #1d4ed8; cursor: pointer }
dl { columns: 2; column-gap: 2.5em; font-size: .92em }
dl div { break-inside: avoid; padding-bottom: .7em }
dt { font-weight: 600 } dd { margin: 0 }

@media (max-width: 720px) {
  body { margin-top: 1em }
  .pair, .pair .block { display: block } dl { columns: 1 }
  .map .name, thead { display: none }
  .map .number { display: inline; font-size: 34px; font-weight: 600; stroke-width: 8px }
  .map .dots { stroke-width: 11px; opacity: .55 }
  .numbered { display: block; font-size: .92em }
  table, tbody, tr { display: block }
  tr { padding: .5em 0; border-bottom: 1px solid #e3e5ea }
  td { display: grid; grid-template-columns: 7em 1fr; gap: .6em; padding: .05em 0; border: 0 }
  td::before { content: attr(data-label); color: #5b6270 }
  td:first-child div { font-weight: 600 }
}
"""
