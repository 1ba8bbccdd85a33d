"""What `jobs/NAME.py` runs: the command NAME, on Ray, with its YAML file if it has no arguments."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import Any

from hsiscale.cli import command_parser, main, report_error
from hsiscale.config import load_mapping, parse_flag, suggest
from hsiscale.errors import InputError


def run_job(script: str) -> int:
    name, arguments = Path(script).stem, sys.argv[1:]
    if arguments:
        return main([name, *arguments, "--engine", "ray"])
    config = Path(script).resolve().with_suffix(".yaml")
    if name == "nightly":  # whose one argument is a config already
        return main([name, str(config), "--engine", "ray"])
    try:
        arguments = arguments_from(config, command_parser(name))
    except InputError as error:
        return report_error(error)
    with contextlib.chdir(config.parent):  # its paths are relative to it
        return main([name, "--engine", "ray", *arguments])


def arguments_from(config: Path, parser: argparse.ArgumentParser) -> list[str]:
    """Keys are the command's own argument names, such as `cubes`, `model` and `set`."""
    if not config.is_file():
        raise InputError(f"{config} does not exist. Create it, or give the job its arguments.")
    fields = load_mapping(config.read_bytes(), str(config), as_text=True)
    actions = {
        (action.option_strings or [action.dest])[-1].lstrip("-").replace("-", "_"): action
        for action in parser._actions
        if action.dest not in ("help", "engine")
    }
    values = {key.replace("-", "_"): value for key, value in fields.items() if value is not None}
    for key in values.keys() - actions.keys():
        raise InputError(f"{config} has the unknown key {key!r}. {suggest(key, actions)}")
    options, positionals = [], []
    for key, action in actions.items():
        if key not in values:
            if action.required:
                raise InputError(f"{config} lacks the key {key!r}. Add it.")
            continue
        texts = _texts(values[key])
        takes_many = action.nargs in ("+", "*") or isinstance(action, argparse._AppendAction)
        if not takes_many and (isinstance(values[key], list | dict) or not texts[0]):
            raise InputError(f"{config} needs one value for {key}. Give it, or remove the line.")
        if not action.option_strings:
            positionals += texts
        elif action.nargs != 0:
            options += [f"{action.option_strings[-1]}={text}" for text in texts]
        elif parse_flag(texts[0], f"{config} sets {key} to"):
            options.append(action.option_strings[-1])
    return [*options, "--", *positionals]


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [f"{key}={_flow(each)}" for key, each in value.items()]
    return [str(each).strip() for each in (value if isinstance(value, list) else [value])]


def _flow(value: Any) -> str:
    """As it would be typed after `--set KEY=`."""
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return "null" if value is None else str(value)
