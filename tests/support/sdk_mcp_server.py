"""A small MCP server, written with the SDK. As a program it speaks stdio."""

import os
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

READ_ONLY = ToolAnnotations(read_only_hint=True)


def build():
    server = MCPServer("notes", instructions="Dates are in UTC.", log_level="CRITICAL")

    @server.tool(annotations=READ_ONLY)
    def echo(text: str, times: int = 1) -> str:
        """Say the text back."""
        return text * times

    @server.tool()
    def write(path: str, text: str) -> str:
        """Write a file."""
        Path(path).write_text(text)
        return "written"

    @server.tool(annotations=READ_ONLY)
    def picture(hex_data: str) -> Image:
        """Show a picture."""
        return Image(data=bytes.fromhex(hex_data), format="png")

    @server.tool()
    def refuse() -> str:
        """Report an error."""
        raise ToolError("not today")

    @server.tool()
    def variables(names: list[str]) -> str:
        """Read the environment."""
        return " ".join(os.environ.get(name, "unset") for name in names)

    @server.resource("notes://today")
    def today() -> str:
        """Today's note."""
        return "Buy milk."

    @server.resource("notes://day/{day}")
    def day(day: str) -> str:
        return f"Nothing on {day}."

    @server.prompt()
    def review(file: str, focus: str = "all") -> str:
        """Review a file."""
        return f"Review <{file}> for <{focus}>."

    return server


if __name__ == "__main__":
    build().run()
