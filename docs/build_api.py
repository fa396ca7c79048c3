"""Build docs/api.md from the docstrings of the public names: ``python docs/build_api.py``."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import typer

import actsure
from actsure.cli.main import app

INTRODUCTION = """# API reference

Built from the docstrings by `python docs/build_api.py`. [Python](python.md) is the guide.

`PathInput` is a string or path, and `Names` is one string or a list. `DataInput`, `LabelInput`,
`ScoreInput` and `GroupInput` are what [`load_dataset`](#load_dataset) accepts.
"""
OPTIONS_INTRODUCTION = """## Options

These keywords are shared with the commands, where `learning_rate` is spelt `--learning-rate`.
`None` selects the default. An option that may be repeated takes a list.

| Keyword | Meaning |
|---|---|"""
MAX_LINE_LENGTH = 100


def render_reference() -> str:
    blocks = [INTRODUCTION, render_options()]
    for module in (actsure, actsure.nn):
        blocks.append(f"## `{module.__name__}`\n")
        for name in module.__all__:
            blocks += render_object(name, getattr(module, name))
    return "\n".join(blocks)


def render_options() -> str:
    """Tabulate the help of ``crossval``, which has every shared option."""
    command: Any = typer.main.get_command(app)
    rows = [
        f"| `{parameter.name}` | {parameter.help} |"
        for parameter in command.commands["crossval"].params
        if parameter.name not in {"data", "output", "as_json"}
    ]
    return "\n".join([OPTIONS_INTRODUCTION, *rows, ""])


def render_object(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`\n"
    is_class = inspect.isclass(value)
    if not (is_class and issubclass(value, Exception)):
        yield f"```text\n{format_signature(name, value)}\n```\n"
    if value.__doc__ and not value.__doc__.startswith(f"{name}("):
        yield render_docstring(inspect.cleandoc(value.__doc__))
    if is_class:
        yield from render_members(name, value)


def render_members(class_name: str, cls: type) -> Iterator[str]:
    """Yield the public properties and methods of ``cls`` that have a docstring."""
    for name, member in sorted(vars(cls).items()):
        is_property = isinstance(member, property | cached_property)
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        if name.startswith("_") or not (is_property or is_method) or not member.__doc__:
            continue
        yield f"#### `{class_name}.{name}`\n"
        if is_method:
            yield f"```text\n{format_signature(name, getattr(cls, name))}\n```\n"
        yield render_docstring(inspect.cleandoc(member.__doc__))


def format_signature(name: str, value: Any) -> str:
    signature = inspect.signature(value, annotation_format=Format.STRING)
    if inspect.isclass(value):
        # Dataclasses generate __init__, whose annotations say less than the class docstring.
        parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        signature = inspect.Signature(parameters)
    else:
        parameters = [p for p in signature.parameters.values() if p.name != "self"]
        signature = signature.replace(parameters=parameters)
    text = signature.format(max_width=MAX_LINE_LENGTH - len(name), quote_annotation_strings=False)
    return name + re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def render_docstring(docstring: str) -> str:
    """Convert a NumPy-style docstring to Markdown."""
    text = re.sub(r" *# doctest:.*", "", docstring).replace("``", "`")
    text = re.sub(r"^Examples\n-+\n", "", text, flags=re.MULTILINE)
    summary, *sections = re.split(r"^(\w+)\n-{3,}\n", text, flags=re.MULTILINE)
    parts = [summary]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.sub(
            r"^([^\s>].*)\n((?: {4}.*\n?)+)",
            lambda match: f"- `{match[1]}`: {' '.join(match[2].split())}\n",
            body,
            flags=re.MULTILINE,
        )
        parts.append(f"**{title}**\n\n{entries}")
    example = r"```pycon\n\1\n```"
    return re.sub(r"^(>>> .*(?:\n.+)*)", example, "".join(parts), flags=re.MULTILINE).strip() + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_reference(), encoding="utf-8")
