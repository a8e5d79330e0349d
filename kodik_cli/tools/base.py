"""What a tool is, and what it is given to work with."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, model_validator

from kodik_cli.messages import ToolOutput
from kodik_cli.ports import Effects, Traits
from kodik_cli.tools.context import ToolContext


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: object) -> object:
        """Models often write null for an optional argument that they mean to leave out."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class Tool(Arguments):
    """One call. The fields are its arguments, and the docstring is what the model reads.

    The tool `read_file` is the class `ReadFile` in `read_file.py`. A method may raise
    `ToolError`, or any other `KodikError` or `OSError`, and the model gets that as the result.
    """

    traits: ClassVar[Traits] = Traits()
    # One line for people, such as "Fetch {url}". A tool that needs more overrides `headline`.
    heading: ClassVar[str]

    def headline(self, context: ToolContext) -> str:
        return self.heading.format_map(vars(self))

    def effects(self, context: ToolContext) -> Effects:
        return Effects(unknown=True)

    def preview(self, context: ToolContext) -> str:
        """The diff that the call would make, for a person who is asked to approve it."""
        return ""

    @abstractmethod
    def run(self, context: ToolContext) -> ToolOutput: ...


class InternalTool(Tool):
    """It reaches nothing but the user and what kodik itself keeps."""

    def effects(self, context: ToolContext) -> Effects:
        return Effects()
