"""The component's entry point. Only what is imported here is in the component."""

import importlib
import pkgutil

import mitten
from wit_world import exports, imports
from wit_world.imports.types import Content_Text, Output

for module in pkgutil.iter_modules(imports.__path__):
    mitten.interfaces[module.name] = importlib.import_module(f"wit_world.imports.{module.name}")
importlib.import_module("encodings.utf_8_sig")
importlib.import_module("app")


class Handler(exports.Handler):  # type: ignore[misc]
    def call(self, tool: str, arguments: str) -> Output:
        text, is_error = mitten.call(tool, arguments)
        return Output([Content_Text(text)], is_error)

    def catalogue(self) -> str:
        return mitten.catalogue()
