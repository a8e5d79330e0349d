"""The tools that put questions to the user."""

from dataclasses import replace

from pydantic import Field

from kodik_cli.messages import ToolData, ToolOutput
from kodik_cli.ports import Question, Traits
from kodik_cli.text import counted
from kodik_cli.tools.base import Arguments, InternalTool
from kodik_cli.tools.context import ToolContext

_GUIDANCE = "A wrong answer is no failure: it shows what to explain next, and in another way."


class Asked(Arguments):
    question: str = Field(min_length=1)
    options: list[str] = Field(default_factory=list)


class AskQuestions(InternalTool):
    """Ask the user what only they can decide. Offer options where you can."""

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
