"""The tools that speak to the user or to a sub-agent: plans, lists, hypotheses and questions."""

import os
from dataclasses import replace
from typing import Literal

from pydantic import Field

from kodik_cli.context.agent_types import BUILT_IN
from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.options import SEVERITIES
from kodik_cli.ports import Question, Traits
from kodik_cli.sessions.transcript import list_findings, list_hypotheses
from kodik_cli.text import counted, fence
from kodik_cli.tools.base import Arguments, InternalTool
from kodik_cli.tools.context import ToolContext
from kodik_cli.tools.definition import WRITING_MODES

_MARKS = {"pending": " ", "in_progress": ">", "completed": "x"}

_GUIDANCE = "A wrong answer is no failure: it shows what to explain next, and in another way."


class GeneratePlan(InternalTool):
    """Deliver the finished plan. This ends your turn, and the plan is all that the user sees."""

    traits = Traits("dialogue", modes=("plan",))
    heading = "Plan: {title}"

    title: str = Field(min_length=1)
    steps: list[str] = Field(min_length=1, description="In order, unnumbered; name the files")
    risks: list[str] = Field(default_factory=list)
    open_questions: list[str] = Field(default_factory=list)
    mermaid: str | None = Field(None, description="Diagram source, if one helps")

    def run(self, context: ToolContext) -> ToolOutput:
        sections = {
            "Steps": [f"{number}. {step}" for number, step in enumerate(self.steps, 1)],
            "Risks": [f"- {risk}" for risk in self.risks],
            "Open questions": [f"- {question}" for question in self.open_questions],
            "Diagram": [fence(self.mermaid, "mermaid")] if self.mermaid else [],
        }
        parts = (f"## {name}\n\n" + "\n".join(lines) for name, lines in sections.items() if lines)
        data = ToolData(plan=self.model_dump(), answer="\n\n".join((f"# {self.title}", *parts)))
        return ToolOutput("The plan is saved.", summary=counted(len(self.steps), "step"), data=data)


class Hypothesis(Arguments):
    text: str = Field(min_length=1)
    verdict: Literal["open", "confirmed", "rejected", "inconclusive"] = "open"
    evidence: str = Field("", description="What you observed; needed unless open")


class RecordHypotheses(InternalTool):
    """Record 3 to 5 possible causes. Call it again, with the whole list, to give verdicts."""

    traits = Traits("dialogue", modes=("debug",))
    heading = "Record hypotheses"

    hypotheses: list[Hypothesis] = Field(min_length=3, max_length=5)

    def run(self, context: ToolContext) -> ToolOutput:
        for hypothesis in self.hypotheses:
            if hypothesis.verdict in ("confirmed", "rejected") and not hypothesis.evidence.strip():
                raise ToolError(f"Give the evidence for your verdict on: {hypothesis.text}")
        still_open = sum(hypothesis.verdict == "open" for hypothesis in self.hypotheses)
        data = self.model_dump()
        listing = list_hypotheses(data["hypotheses"])
        return ToolOutput(f"Recorded; {still_open} open.", summary=listing, data=ToolData(**data))


class Finding(Arguments):
    path: str = Field(min_length=1, description="From the workspace root")
    line: int = Field(ge=1, description="In the new version")
    severity: Literal["high", "medium", "low"]
    message: str = Field(min_length=1)


class ReportFindings(InternalTool):
    """Deliver the review. This ends your turn, and the findings are all that the user sees."""

    traits = Traits("dialogue", modes=("review",), needs=("main_agent",))

    findings: list[Finding]

    def headline(self, context: ToolContext) -> str:
        return f"Report {counted(len(self.findings), 'finding')}"

    def run(self, context: ToolContext) -> ToolOutput:
        root = os.path.join(context.workspace.root, "")
        findings = [
            each.model_dump() | {"path": os.path.normpath(each.path).removeprefix(root)}
            for each in sorted(self.findings, key=lambda each: SEVERITIES.index(each.severity))
        ]
        data = ToolData(findings=findings, answer=list_findings(findings))
        return ToolOutput("The review is delivered.", data=data)


class Todo(Arguments):
    text: str
    status: Literal["pending", "in_progress", "completed"]


class TodoWrite(InternalTool):
    """Replace your task list for multi-step work."""

    traits = Traits("dialogue", modes=WRITING_MODES, deferred="small_window", needs=("main_agent",))
    heading = "Update the task list"

    todos: list[Todo]

    def run(self, context: ToolContext) -> ToolOutput:
        listing = "\n".join(f"[{_MARKS[todo.status]}] {todo.text}" for todo in self.todos)
        data = ToolData(**self.model_dump())
        return ToolOutput(listing or "The list is empty.", summary=listing, data=data)


class GiveUp(InternalTool):
    """End the turn as unverified. Call it if the check cannot be passed honestly."""

    traits = Traits("dialogue", modes=WRITING_MODES, needs=("check", "main_agent"))
    heading = "Give up"

    reason: str = Field(min_length=1)

    def run(self, context: ToolContext) -> ToolOutput:
        data = ToolData(answer=self.reason, gave_up=True)
        return ToolOutput("The user gets your reason.", data=data)


class SubAgent(InternalTool):
    """Delegate to an agent that sees only goal. Calls run in parallel."""

    traits = Traits(
        "dialogue", deferred="small_window", parallel=True, keeps_result=True, needs=("main_agent",)
    )

    # A turn adds the sub-agents that the user has defined.
    agent: str = Field(json_schema_extra={"enum": [*BUILT_IN]})
    goal: str = Field(min_length=1)

    def headline(self, context: ToolContext) -> str:
        return f"{self.agent.title()}: {self.goal}"

    def run(self, context: ToolContext) -> ToolOutput:
        if self.agent == "implement" and context.mode not in WRITING_MODES:
            raise ToolError(f"{context.mode.title()} mode changes nothing; use `research`.")
        if context.spawn is None:
            raise ToolError("Only the main agent of a turn can start a sub-agent.")
        return context.spawn(self.agent, self.goal)


class Asked(Arguments):
    question: str = Field(min_length=1)
    options: list[str] = Field(default_factory=list)


class AskQuestions(InternalTool):
    """Ask what only the user can decide."""

    traits = Traits("dialogue", keeps_result=True, needs=("user", "main_agent"))

    questions: list[Asked] = Field(min_length=1)

    def headline(self, context: ToolContext) -> str:
        return f"Ask {counted(len(self.questions), 'question')}"

    def run(self, context: ToolContext) -> ToolOutput:
        person, answers = context.person, []
        for number, asked in enumerate(self.questions):
            question = Question(asked.question, tuple(asked.options))
            answer = person.answer(question, context.cancel) if person else None
            if answer is None:
                answers.append("The questions went to the user, whose next message answers them.")
                left = [each.model_dump() for each in self.questions[number:]]
                return ToolOutput("\n".join(answers), data=ToolData(questions=left))
            answers.append(f"Q: {asked.question}\nA: {answer or '(skipped; use your judgement)'}")
        return ToolOutput("\n".join(answers))


class CheckUnderstanding(AskQuestions):
    """Put 1 to 3 questions to the learner. Write the lesson as text before you call this."""

    traits = Traits("dialogue", modes=("educator",), keeps_result=True, needs=("learner",))

    questions: list[Asked] = Field(min_length=1, max_length=3)

    def headline(self, context: ToolContext) -> str:
        return "Check understanding"

    def run(self, context: ToolContext) -> ToolOutput:
        output = super().run(context)
        return replace(output, content=f"{output.content}\n{_GUIDANCE}")
