"""Write a mitten plugin in Python: documented, annotated functions become tools.

The capabilities that the manifest declares are modules of `wit_world.imports`, offered here as
`mitten.workspace`, `mitten.changes` and so on. The files in `.mitten/wit/deps` describe them.
"""

import inspect
import json
import re
import traceback
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., object])

_TYPES: dict[object, str] = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}
_tools: dict[str, tuple[Callable[..., object], dict[str, object]]] = {}

#: The imported interfaces by name. The component's entry point fills it in.
interfaces: dict[str, Any] = {}


class ToolError(Exception):
    """A failure that the model is shown as it is, with no traceback."""


def tool(*, read_only: bool = False, open_world: bool = False) -> Callable[[Function], Function]:
    """Make a function a tool. Its docstring, and the text in `Annotated[type, "text"]`, are what the model reads."""

    def register(function: Function) -> Function:
        if not function.__doc__:
            raise TypeError(f"{function.__name__} needs a docstring: the model reads it")
        hints = typing.get_type_hints(function, include_extras=True)
        parameters = inspect.signature(function).parameters
        schema = {
            "type": "object",
            "properties": {name: _schema(hints.get(name, str)) for name in parameters},
            "required": [name for name, each in parameters.items() if each.default is each.empty],
        }
        _tools[function.__name__] = function, {
            "name": function.__name__,
            "description": inspect.getdoc(function),
            "inputSchema": schema,
            "annotations": {"readOnlyHint": read_only, "openWorldHint": open_world},
        }
        return function

    return register


def read_text(path: str) -> str:
    """A workspace file as UTF-8 text. Needs the `workspace` capability."""
    data = b""
    with __getattr__("workspace").open(path) as file:
        while piece := file.read(len(data), 16 << 20):
            data += piece
    return data.decode("utf-8-sig")


def settings() -> Any:
    """The `[plugins.NAME]` table of the user's settings."""
    return json.loads(__getattr__("host").settings())


def catalogue() -> str:
    """The tools, as JSON in MCP's form."""
    return json.dumps([spec for _, spec in _tools.values()])


def call(name: str, arguments: str) -> tuple[str, bool]:
    """Run a tool. Returns its text, and whether it failed."""
    try:
        result = _tools[name][0](**json.loads(arguments))
        return (result if isinstance(result, str) else json.dumps(result)), False
    except ToolError as error:
        return str(error), True
    except Exception as error:  # noqa: BLE001 (any failure is the result)
        # The host's refusals come wrapped, and are ready to show.
        refusal = getattr(getattr(error, "value", None), "message", None)
        inner = error.__traceback__ and error.__traceback__.tb_next
        stack = "".join(traceback.format_exception(type(error), error, inner))
        # The componentizer mounts each source folder under a number.
        return refusal or re.sub(r'File "/\d+/', 'File "', stack), True


def __getattr__(name: str) -> Any:
    if name not in interfaces:
        raise AttributeError(f"mitten.{name} is not there. Does plugin.toml declare its capability?")
    return interfaces[name]


def _schema(hint: object) -> dict[str, object]:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return _schema(inner[0]) | {"description": str(inner[1])}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema(each) for each in inner if each is not type(None)]}
    if origin is typing.Literal:
        return {"enum": list(inner)}
    if list in (origin, hint):
        return {"type": "array", "items": _schema(inner[0]) if inner else {}}
    if (origin or hint) not in _TYPES:
        raise TypeError(f"a tool cannot take {hint}: use str, int, float, bool, list, dict or Literal")
    return {"type": _TYPES[origin or hint]}
