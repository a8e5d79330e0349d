"""`kodik models`, and the offer of an embedded model to a person who has set up none."""

from typing import Annotated

from kodik_cli.cancel import CancelToken
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument
from kodik_cli.commands.tree import Verbs
from kodik_cli.errors import UsageError
from kodik_cli.ports import Person, Question
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.providers.endpoints import is_embedded
from kodik_cli.providers.listing import list_offers
from kodik_cli.providers.local import store
from kodik_cli.text import byte_size, counted

verbs = Verbs()

Embedded = Annotated[
    str, argument("MODEL", "local, local/tiny, local/multilingual or local/OWNER/REPO.")
]


@verbs.add("list", "kodik models list", "kodik models list openrouter --json")
def list_(
    invocation: Invocation,
    provider: Annotated[
        str | None, argument("PROVIDER", "Ask only this one, such as ollama.")
    ] = None,
) -> None:
    """Show the models of each provider that has a key or is running, and the embedded ones."""
    output = invocation.output
    offers = list_offers(
        provider, invocation.settings, invocation.profile, invocation.cancel, output.emit
    )
    rows = (
        [
            offer.name,
            offer.window or "",
            {True: "yes", False: "no", None: ""}[offer.vision],
            byte_size(offer.bytes) if offer.bytes else ("not pulled" if offer.bytes == 0 else ""),
        ]
        for offer in offers
    )
    data = [offer._asdict() for offer in offers]
    output.table(data, ("model", "window", "vision", "download"), rows)


@verbs.add("test", "kodik models test", "kodik models test ollama/qwen3-coder --json")
def test(
    invocation: Invocation,
    name: Annotated[
        str | None, argument("MODEL", "PROVIDER/NAME; else the one that ask would use.")
    ] = None,
) -> int:
    """Spend up to five small requests on a model, and show what works.

    It tries streaming, a tool call and its result, reasoning, an image and caching. The exit code
    is 1 when one of them fails. The JSON holds no key, so it can go into a bug report.
    """
    from kodik_cli.providers.trial import try_model

    output = invocation.output
    report = try_model(
        name, invocation.settings, invocation.profile, invocation.cancel, output.emit
    )
    rows = (list(check.values()) for check in report["checks"])
    output.table(report, ("check", "status", "detail"), rows)
    usage = report["usage"]
    spent = counted(usage["input_tokens"] + usage["output_tokens"], "token")
    cost = "" if usage["cost"] is None else f" · ${usage['cost']:.4f}"
    output.note(f"{report['model']} · {counted(report['requests'], 'request')} · {spent}{cost}")
    return int(not report["ok"])


@verbs.add("pull", "kodik models pull local/tiny")
def pull(invocation: Invocation, name: Embedded) -> None:
    """Download an embedded model now, and not on its first use."""
    _require_embedded(name)
    path = store.pull(name, invocation.profile, invocation.cancel, invocation.output.emit)
    invocation.output.done({"name": name, "path": str(path)}, f"{name} is ready in {path}.")


@verbs.add("remove", "kodik models remove local/tiny")
def remove(invocation: Invocation, name: Embedded) -> None:
    """Delete an embedded model's download."""
    _require_embedded(name)
    freed = store.remove(name, invocation.profile)
    invocation.output.done({"name": name, "bytes": freed}, f"Removed {name}: {byte_size(freed)}.")


def _require_embedded(name: str) -> None:
    if not is_embedded(name):
        raise UsageError(
            f"kodik downloads only embedded models, and {name!r} is none. "
            "Their names are local, local/tiny and local/OWNER/REPO."
        )


def offer_embedded_model(invocation: Invocation, person: Person, cancel: CancelToken) -> str | None:
    if not store.is_available():
        return None
    models = {
        f"local: {store.DEFAULT_DESCRIPTION}": "local",
        "local/tiny: a 0.7 GB download, only good for trying kodik out": "local/tiny",
    }
    question = "No model is set up. Download one and run it on this machine?"
    answer = person.answer(Question(question, (*models, "No")), cancel) or "No"
    model = models.get(answer, answer)
    if model not in models.values():
        return None
    write_setting(invocation.profile, None, "model", model)
    invocation.output.note(f"Set model to {model}. `kodik config unset model` takes that back.")
    return model
