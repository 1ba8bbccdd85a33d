"""Show what hsiscale understands of a source, cube, model or result."""

import json
from argparse import ArgumentParser
from typing import Any

import hsiscale
from hsiscale.cli import options

EXAMPLE = "hsiscale info cube.zarr --picture cube.png"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", help="a file that ingest takes, a cube, a model, a result, or a folder of them")
    add("--picture", metavar="OUT.png", help="draw true colour, the labels and their spectra")
    add("--labels", metavar="FILE", help="labels to lay over the source")
    options.add_json_option(parser)
    options.add_overwrite_option(parser)
    options.add_label_options(parser)
    options.add_scene_options(parser)


def run(as_json: bool, **arguments: Any) -> None:
    facts = hsiscale.info(**arguments)
    print(json.dumps(facts) if as_json else "\n".join(_lines(facts)))


def _lines(facts: dict[str, Any]) -> list[str]:
    lines = [f"{facts['path']}: {facts['kind']}"]
    for title, text in _rows(facts):
        lines.append(f"  {title:12}{text}")
    for each in facts.get("classes", ()):
        pixels = f"{each['pixels']:>13,} pixels" if "pixels" in each else ""
        lines.append(f"  {each['id']:>10}  {each['name']:32}{pixels}")
    for strip in facts.get("strips", ()):
        lines += ["", *_lines(strip)]
    return lines


def _rows(facts: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [(key, str(facts[key])) for key in ("format", "source", "recipe") if facts.get(key)]
    if "height" in facts:
        rows.append(("size", f"{facts['height']:,} rows × {facts['width']:,} columns"))
        rows.append(("CRS", facts["crs"] or "none"))
    if "bands" in facts:
        span = facts["wavelength_range_nm"]
        text = f"{span[0]:.1f} to {span[1]:.1f} nm" if span else "wavelengths unknown"
        bad = f", {len(facts['bad_bands'])} bad" if facts["bad_bands"] else ""
        rows.append(("bands", f"{facts['bands']}, {text}{bad}"))
    if "dtype" in facts:
        names = {"counts": " raw counts", None: ""}
        quantity = names.get(facts["quantity"], f" {facts['quantity']}")
        scale = f", scaled by {facts['scale']:g}" if facts["scale"] else ""
        rows.append(("values", f"{facts['dtype']}{quantity}{scale}"))
    if "resolution_m" in facts:
        size = facts["resolution_m"]
        rows.append(("resolution", f"{size:.4g} m" if size else "unknown"))
    if facts.get("acquired"):
        rows.append(("acquired", facts["acquired"]))
    if "no_data_share" in facts:
        about = "about " if facts.get("no_data_estimated") else ""
        rows.append(("no data", f"{about}{facts['no_data_share']:.1%}"))
    if "parameters" in facts:
        from hsiscale.analysis.metrics import headline

        judged = facts["validation"]
        rows.append(("parameters", f"{facts['parameters']:,}"))
        rows.append(
            ("validation", f"{headline(judged)}, in {judged['split']}" if judged else "none")
        )
    if "drift" in facts:
        rows.append(("drift", facts["drift"]["verdict"]))
    return rows
