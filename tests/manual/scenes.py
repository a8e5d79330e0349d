"""The project in which the pages' examples run, and what the model replies on each page."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from tests.generate.markdown import DOCS, code_blocks
from tests.support.model_server import call, thought

PROJECT = {
    ".gitignore": "__pycache__/\n",
    "cart.py": "def total(prices, percent_off=0):\n    return sum(prices) - percent_off\n",
    "check_cart.py": (
        "from cart import total\n\n"
        "paid = total([150, 50], percent_off=10)\n"
        'print(f"paid {paid}, expected 180")\n'
        "raise SystemExit(paid != 180)\n"
    ),
}


class Scene(NamedTuple):
    replies: tuple = ()
    files: Mapping = MappingProxyType({})
    programs: tuple = ()


READ = call("read_file", path="cart.py")
CHECK = call("shell", command="python3 check_cart.py")
FIX = call(
    "edit_file",
    path="cart.py",
    old_string="sum(prices) - percent_off",
    new_string="sum(prices) * (100 - percent_off) // 100",
)
CAUSE = "It subtracts percent_off as an amount, not as a share (cart.py#L2)."
FIXED = "Fixed: total() now takes percent_off as a share of the sum."
PLAN = call(
    "generate_plan",
    title="Add coupons",
    steps=["Add a table of codes in coupons.py", "Give total() a coupon argument"],
    risks=["A coupon and percent_off could add up to over 100%"],
)


def hypotheses(*verdicts):
    causes = ("The sum is wrong", "The discount is taken as an amount", "Rounding adds to it")
    given = [{"verdict": verdict, "evidence": evidence} for verdict, evidence in verdicts]
    rows = [{"text": text} | more for text, more in zip(causes, given or [{}] * 3, strict=True)]
    return call("record_hypotheses", hypotheses=rows)


def block_with(words, page, language):
    return next(code for code in code_blocks((DOCS / page).read_text(), language) if words in code)


DEBUGGING = (
    [READ, hypotheses()],
    CHECK,
    hypotheses(
        ("rejected", "150 + 50 is 200"),
        ("confirmed", "200 - 10 is the 190 that was paid"),
        ("rejected", "all numbers are whole"),
    ),
    [FIX, CHECK],
    FIXED,
)
SANDBOX = ("bwrap",)

SCENES = {
    "start.md": Scene((READ, CAUSE, FIX, FIXED), programs=SANDBOX),
    "everyday.md": Scene(
        (
            *(READ, PLAN, "Callers need a way to pass the code in."),
            *(call("read_file", path=".env"), "I was not allowed to read .env."),
        ),
        {".env": "PORT=80\n"},
    ),
    "unattended.md": Scene(
        (FIX, FIXED, "It adds up prices.", "Only check_cart.py does.", "Yes."),
        programs=(*SANDBOX, "jq"),
    ),
    "modes-and-tools.md": Scene(DEBUGGING, programs=SANDBOX),
    "hooks-and-mcp.md": Scene(
        files={".kodik/hooks.json": block_with("PreToolUse", "hooks-and-mcp.md", "json")},
        programs=(*SANDBOX, "jq"),
    ),
    "instructions.md": Scene(
        files={
            ".kodik/commands/audit.md": block_with("git diff", "instructions.md", "markdown"),
        }
    ),
    "models.md": Scene(
        (
            [thought("Hm."), "one two three four five six seven eight"],
            call("read_file", path="code.txt"),
            *[lambda request: f"It is {request.last}."] * 2,
            "Green.",
        )
    ),
    "mentions.md": Scene(),
    "settings.md": Scene(),
    "sessions.md": Scene((CAUSE,)),
    "files.md": Scene(files={".kodikignore": "secrets/\n", "secrets/key": "x\n"}),
    "checkpoints.md": Scene(
        (call("shell", command="rm orders.csv"), "I removed orders.csv."),
        {"orders.csv": "id,paid\n"},
        SANDBOX,
    ),
    "safety.md": Scene(
        (call("shell", command="git commit --allow-empty -m Release"), "I could not commit."),
        programs=SANDBOX,
    ),
}
