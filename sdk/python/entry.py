"""The component's entry point. Only what is imported here is in the component."""

import importlib
import pkgutil
from typing import Any

import mitten
from wit_world import exports, imports

for module in pkgutil.iter_modules(imports.__path__):
    mitten.interfaces[module.name] = importlib.import_module(f"wit_world.imports.{module.name}")
importlib.import_module("encodings.utf_8_sig")
importlib.import_module("app")
# Its name is longer when wasi:http has a `types` too.
types = mitten.interfaces.get("mitten_plugin_types") or mitten.interfaces["types"]


class Handler(exports.Handler):  # type: ignore[misc]
    def call(self, tool: str, arguments: str) -> Any:
        text, is_error = mitten.call(tool, arguments)
        return types.Output([types.Content_Text(text)], is_error)

    def catalogue(self) -> str:
        return mitten.catalogue()
