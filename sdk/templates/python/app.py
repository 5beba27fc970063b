from typing import Annotated

from mitten import tool


@tool(read_only=True)
def greet(name: Annotated[str, "Who to greet."]) -> str:
    """Greet someone."""
    return f"Hello, {name}!"
