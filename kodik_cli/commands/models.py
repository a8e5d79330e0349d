"""`kodik models`, and the offer of an embedded model to a person who has set up none."""

from kodik_cli.cancel import CancelToken
from kodik_cli.commands.base import Command, argument, verb
from kodik_cli.errors import UsageError
from kodik_cli.ports import Person, Question
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.providers.endpoints import is_embedded
from kodik_cli.providers.listing import list_offers
from kodik_cli.providers.local import store
from kodik_cli.text import byte_size, counted

PROVIDER = argument("PROVIDER", "Ask only this one, such as ollama.", None)
MODEL = argument("MODEL", "PROVIDER/NAME; else the one that ask would use.", None)
EMBEDDED = argument("MODEL", "local, local/tiny, local/multilingual or local/OWNER/REPO.")


class ModelsCommand(Command):
    @verb("kodik models list", "kodik models list openrouter --json")
    def list_(self, provider: str | None = PROVIDER) -> None:
        """Show the models of each provider that has a key or is running, and the embedded ones."""
        offers = list_offers(provider, self.settings, self.profile, self.cancel, self.output.emit)
        sight, unsized = {True: "yes", False: "no", None: ""}, {0: "not pulled", None: ""}
        rows = []
        for each in offers:
            size = byte_size(each.bytes) if each.bytes else unsized[each.bytes]
            rows.append((each.name, each.window or "", sight[each.vision], size))
        data = [offer._asdict() for offer in offers]
        self.output.table(data, ("model", "window", "vision", "download"), rows)

    @verb("kodik models test", "kodik models test ollama/qwen3-coder --json")
    def test(self, name: str | None = MODEL) -> int:
        """Spend up to five small requests on a model, and show what works.

        It tries streaming, a tool call and its result, reasoning, an image and caching. The exit
        code is 1 when one of them fails. The JSON holds no key, so it can go into a bug report.
        """
        from kodik_cli.providers.trial import try_model

        report = try_model(name, self.settings, self.profile, self.cancel, self.output.emit)
        rows = (list(check.values()) for check in report["checks"])
        self.output.table(report, ("check", "status", "detail"), rows)
        usage, requests = report["usage"], counted(report["requests"], "request")
        spent = counted(usage["input_tokens"] + usage["output_tokens"], "token")
        cost = "" if usage["cost"] is None else f" · ${usage['cost']:.4f}"
        self.output.note(f"{report['model']} · {requests} · {spent}{cost}")
        return int(not report["ok"])

    @verb("kodik models pull local/tiny")
    def pull(self, name: str = EMBEDDED) -> None:
        """Download an embedded model now, and not on its first use."""
        path = store.pull(_embedded(name), self.profile, self.cancel, self.output.emit)
        self.output.done({"name": name, "path": str(path)}, f"{name} is ready in {path}.")

    @verb("kodik models remove local/tiny")
    def remove(self, name: str = EMBEDDED) -> None:
        """Delete an embedded model's download."""
        freed = store.remove(_embedded(name), self.profile)
        self.output.done({"name": name, "bytes": freed}, f"Removed {name}: {byte_size(freed)}.")

    def offer(self, person: Person, cancel: CancelToken) -> str | None:
        if not store.is_available():
            return None
        models = {
            f"local: {store.DEFAULT_DESCRIPTION}": "local",
            "local/tiny: a 0.7 GB download, only good for trying kodik out": "local/tiny",
        }
        question = "No model is set up. Download one and run it on this machine?"
        answer = person.answer(Question(question, (*models, "No")), cancel) or "No"
        if (model := models.get(answer, answer)) not in models.values():
            return None
        write_setting(self.profile, None, "model", model)
        self.output.note(f"Set model to {model}. `kodik config unset model` takes that back.")
        return model


def _embedded(name: str) -> str:
    if not is_embedded(name):
        raise UsageError(
            f"kodik downloads only embedded models, and {name!r} is none. "
            "Their names are local, local/tiny and local/OWNER/REPO."
        )
    return name
