"""`kodik login`, which chat also runs for a person who has no model, and `kodik logout`."""

import re
import sys
from dataclasses import replace

from kodik_cli.commands.base import Command, argument, option, verb
from kodik_cli.encoding import decode_text
from kodik_cli.errors import NotFoundError, ProviderError, UsageError
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.profile.settings import Api
from kodik_cli.providers import accounts
from kodik_cli.providers.accounts import Account, RefusedKeyError
from kodik_cli.providers.endpoints import CUSTOM, is_embedded, provider_names, same_server
from kodik_cli.providers.keys import masker
from kodik_cli.providers.listing import addressable_endpoints, running_models, usual_model
from kodik_cli.providers.local import store
from kodik_cli.providers.presets import PRESETS
from kodik_cli.text import counted, did_you_mean, one_line
from kodik_cli.ui.output import is_terminal

PROVIDER = argument("PROVIDER", "Such as anthropic or ollama, or a name for --base-url.", None)
OWNER = argument("PROVIDER", "Whose key; needed if several are stored.", None)
_LONGEST_KEY = 16_384
_LISTED_MODELS = 8


class LoginCommand(Command):
    @verb(
        "kodik login",
        "pass show openai | kodik login openai --json",
        "kodik login work --base-url https://llm.example.com/v1 -m qwen3-coder",
    )
    def __call__(
        self,
        provider: str | None = PROVIDER,
        model: str | None = option("-m, --model NAME", "The provider's model to use."),
        base_url: str | None = option("--base-url URL", "The endpoint's address."),
        api: Api | None = option("--api", "The endpoint's protocol.", None),
    ) -> None:
        """Choose a provider and a model, and store the key.

        On a terminal it asks for what you leave out. Otherwise the key is the first line of stdin.
        Nothing is stored until one small request has worked.
        """
        settings, output = self.settings, self.output
        asks = bool(sys.stdin and sys.stdin.isatty()) and is_terminal(sys.stderr)
        asks &= not output.no_input
        if fixed := settings.base_url:
            if provider not in (None, CUSTOM) or not same_server(fixed, base_url or fixed):
                raise UsageError(
                    "With base_url set, no other provider is ever asked. Unset KODIK_BASE_URL or "
                    "the setting first, or give `kodik login` no arguments to store that "
                    "address's key."
                )
            base_url, api = fixed, api or settings.api
        if not (provider or base_url or asks):
            raise UsageError("Name the provider, and pipe in its key: kodik login openai < key.txt")
        provider = provider or (CUSTOM if base_url else self._pick_provider())
        if is_embedded(provider):
            store.require_extra()
            store.pull(provider, self.profile, self.cancel, output.emit)
            write_setting(self.profile, None, "model", provider)
            data = {"provider": "local", "model": provider, "key_stored": False}
            output.done(data, f"{provider} is now your model.")
            return
        account = Account(provider, settings, self._address(provider, base_url, asks), api)
        model = model and model.removeprefix(f"{provider}/")
        account, model, answer = (self._try_by_asking if asks else self._try_once)(account, model)
        is_in_keyring = account.store(model, self.profile)
        name, path = f"{provider}/{model}", self.profile.config_file
        said = one_line(masker(account.endpoint.secrets)(answer), 60)
        place = "the system's keyring" if is_in_keyring else f"{path}, which only you can read"
        kept = f" The key is in {place}." if account.api_key else ""
        data = {"provider": provider, "model": name, "key_stored": bool(account.api_key)}
        output.done(data, f'{name} answered "{said}", and is now your model.{kept}')
        del self.settings
        if self.settings.model not in (name, model):
            output.warn(f"KODIK_MODEL or the workspace still chooses {self.settings.model}.")

    def _pick_provider(self) -> str:
        from kodik_cli.ui.menus import pick

        endpoints = list(addressable_endpoints(self.settings))
        servers = [each for each in endpoints if each.preset.self_hosted]
        labels = {
            server.label: f"{server.label}: running, with {counted(len(models), 'model')}"
            for server, models in zip(servers, running_models(servers, self.cancel), strict=True)
            if models
        }
        keyed = {each.label for each in endpoints if each.has_key}
        for name in provider_names(self.settings):
            if name != CUSTOM and not (name in PRESETS and PRESETS[name].self_hosted):
                labels[name] = f"{name}: has a key" if name in keyed else name
        labels[CUSTOM] = "another endpoint, by its address"
        if store.is_available():
            labels["local"] = f"no key: {store.DEFAULT_DESCRIPTION}"
        return pick("Where does your model run?", labels)

    def _address(self, provider: str, given: str | None, asks: bool) -> str | None:
        names = provider_names(self.settings)
        if not re.fullmatch(r"[\w-]{1,19}", provider) and provider not in names:
            # It is not repeated, since it may be a key.
            raise UsageError(
                "That is no provider's name. A key is pasted when asked for, or piped in."
            )
        if given:
            return given
        if provider not in (*names, CUSTOM):
            near = did_you_mean(provider, names) or f" There are {', '.join(names)}."
            raise UsageError(f"There is no provider {provider!r}.{near} Add one with --base-url.")
        known = {each.label: each.base_url for each in addressable_endpoints(self.settings)}
        if provider in known and not (asks and provider == CUSTOM):
            return None
        if not asks:
            raise UsageError(f"{provider} has no address yet. Give it with --base-url.")
        from kodik_cli.ui.menus import ask_text

        usual = known.get(provider, "")
        while not (address := ask_text(f"Address{usual and f' (Enter for {usual})'}: ") or usual):
            pass
        return address

    def _try_once(self, account: Account, model: str | None) -> tuple[Account, str, str]:
        if sys.stdin and not sys.stdin.isatty():
            data = self.cancel.wait_for(lambda: sys.stdin.buffer.read(_LONGEST_KEY))
            decoded = decode_text(data)
            if decoded is None or len(data) == _LONGEST_KEY:
                raise UsageError("What is piped in is not a key.")
            account = replace(account, api_key=_key_in(decoded.text))
        if not (model := model or usual_model(account.endpoint, account.models(self.cancel))):
            raise UsageError(f"Name a model of {account.provider} with -m.")
        return account, model, account.greet(model, self.profile, self.cancel)

    def _try_by_asking(self, account: Account, model: str | None) -> tuple[Account, str, str]:
        from kodik_cli.ui.menus import ask_text, pick

        hint = " (Enter keeps the present one)" if account.endpoint.has_key else ""
        hint = hint or ("" if account.endpoint.preset.key_variable else " (Enter for none)")
        asks_key = not account.endpoint.preset.self_hosted
        while True:
            try:
                if asks_key:
                    key = _key_in(ask_text(f"Paste the key{hint}: ", hidden=True))
                    account = replace(account, api_key=key)
                models = account.models(self.cancel)
            except (RefusedKeyError, UsageError) as error:
                self.output.error(str(error).partition(" Set ")[0])
                asks_key = True
                continue
            if models and not model:
                more = len(models[_LISTED_MODELS:])
                labels = {name: name for name in models[:_LISTED_MODELS]}
                labels[""] = f"another, of {more} more" if more else "another, by its name"
                model = pick("Which model?", labels)
            while not model:
                model = ask_text("The model's name: ", models)
            self.output.note(f"Trying {model}…")
            try:
                return account, model, account.greet(model, self.profile, self.cancel)
            except ProviderError as error:
                # The rest is advice about settings, which are not written yet.
                self.output.error(str(error).partition("\n")[0])
            ways = {"model": "Choose another model", "key": "Paste another key"}
            asks_key = pick("What now? Ctrl-C leaves all as it was.", ways) == "key"
            model = model if asks_key else None


class LogoutCommand(Command):
    @verb("kodik logout", "kodik logout openai")
    def __call__(self, provider: str | None = OWNER) -> None:
        """Remove a key that login stored."""
        output, stored = self.output, accounts.stored_keys(self.profile)
        if not stored:
            output.done({"provider": provider, "removed": False}, "No key is stored.")
            return
        there = f"There is a key for {', '.join(stored)}."
        if provider is None and len(stored) > 1:
            raise UsageError(f"Name the provider. {there}")
        if (provider := provider or stored[0]) not in stored:
            raise NotFoundError(f"No key is stored for {provider}. {there}")
        if entry := accounts.forget_key(provider, self.profile):
            output.warn(f"The system's keyring is locked or away, and may still hold {entry}.")
        if accounts.keeps_a_key(provider, self.profile):
            output.warn(f"{provider} still has a key, from the environment or another setting.")
        output.done({"provider": provider, "removed": True}, f"Removed the key of {provider}.")


def _key_in(text: str) -> str | None:
    """Return the first line's key, also from a copied `export NAME="key"` or `Bearer key`."""
    line = text.strip().partition("\n")[0].strip()
    key = re.sub(r"^(export\s+)?[A-Z_]+_(KEY|TOKEN)\s*=\s*|^Bearer\s+", "", line)
    return key.strip("\"'") or None
