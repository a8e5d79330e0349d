"""From settings to an endpoint: an address, a protocol and the key that belongs to it."""

import os
import re
from dataclasses import field, replace
from urllib.parse import SplitResult, urlsplit

from kodik_cli.errors import UsageError
from kodik_cli.profile.settings import Api, ProviderSettings, Settings
from kodik_cli.providers.keys import KEY_MARK, secret_headers
from kodik_cli.providers.presets import PRESETS, Preset
from kodik_cli.text import did_you_mean
from kodik_cli.values import value

# The provider under which `login` stores an address that was given no name.
CUSTOM = "custom"

_OLLAMA_PORT = 11434
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")

_ANTHROPIC_VERSION = "2023-06-01"


def checked_address(address: str, api: Api, preset: Preset, source: str) -> str:
    parts = _split(address)
    if parts is None:
        raise UsageError(f"{source} must be an address such as https://example.com/v1.")
    if "@" in parts.netloc:
        raise UsageError(f"{source} must hold no password. Give the key as api_key.")
    # People paste the whole address of a request, and Anthropic's clients leave out the version.
    path = re.sub(r"(/chat/completions|/responses|/messages)?/*$", "", parts.path, count=1)
    parts = parts._replace(path=path, fragment="")
    if api == "messages":
        path = path.removesuffix("/v1") + "/v1"
    elif preset.price_list == "azure" or (parts.hostname or "").endswith(_AZURE_HOSTS):
        return _on_azure(parts, api).geturl()
    elif api == "ollama" or parts.port == _OLLAMA_PORT:
        path = re.sub(r"/api(/chat)?$", "", path) or "/v1"
    elif not path and (preset.self_hosted or same_server(preset.base_url, address)):
        path = urlsplit(preset.base_url or "").path
    return parts._replace(path=path).geturl()


def same_server(first: str | None, second: str) -> bool:
    one, other = _split(first or ""), _split(second)
    return one is not None and other is not None and one[:2] == other[:2]


def _on_azure(parts: SplitResult, api: Api) -> SplitResult:
    """Return the API's address from a resource's, a project's or a deployment's."""
    is_deployment = parts.path.startswith("/openai/deployments/")
    # The older, dated API has Chat Completions below a deployment, and Responses beside it.
    if "api-version=" in parts.query and (api == "chat" if is_deployment else parts.path):
        return parts
    if is_deployment or re.fullmatch(r"|/openai|/api/projects/[^/]+", parts.path):
        return parts._replace(path="/openai/v1", query="")
    return parts


def _split(address: str) -> SplitResult | None:
    try:
        parts = urlsplit(address)
        is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return parts if is_whole and address.isprintable() and " " not in address else None


@value
class Endpoint:
    # None for the one that `base_url` sets, whose models are named without a prefix.
    provider: str | None
    base_url: str
    api: Api
    key: str | None = field(default=None, repr=False)
    preset: Preset = field(default_factory=Preset)
    # Its table in the settings.
    own: ProviderSettings = field(default_factory=ProviderSettings)
    # The key came from the preset's `token_variable`.
    has_token: bool = False

    @property
    def key_command(self) -> str | None:
        return None if self.own.api_key or self.key_entry else self.own.api_key_command

    @property
    def key_entry(self) -> str | None:
        return None if self.own.api_key else self.own.api_key_keyring

    @property
    def has_key(self) -> bool:
        """Tell whether there is a key, which a command, the keyring or a header may supply."""
        return bool(self.key_command or self.key_entry or any(self.secrets))

    @property
    def lacks_key(self) -> bool:
        return bool(self.preset.key_variable) and not (self.has_key or self.preset.self_hosted)

    @property
    def secrets(self) -> list[str | None]:
        return [self.key, *secret_headers(self.own)]

    @property
    def label(self) -> str:
        return self.provider or urlsplit(self.base_url).netloc

    @property
    def is_loopback(self) -> bool:
        return is_loopback(urlsplit(self.base_url).hostname or "")

    @property
    def how_to_set_key(self) -> str:
        if self.key_entry:
            return "another with `kodik login`"
        if self.provider is None:
            return "KODIK_API_KEY or the setting api_key"
        if self.key_command:
            return f"the setting {self.setting('api_key_command')}"
        setting = f"the setting providers.{self.provider}.api_key"
        return f"{self.preset.key_variable} or {setting}" if self.preset.key_variable else setting

    def setting(self, name: str) -> str:
        return f"providers.{self.provider}.{name}" if self.provider else name

    def qualify(self, model: str) -> str:
        """Return the name that `-m` takes for one of this endpoint's models."""
        return f"{self.provider}/{model}" if self.provider else model

    def url(self, path: str) -> str:
        """Return a path's URL. One that starts with a slash is beside the versioned API."""
        base, mark, query = self.base_url.partition("?")
        base = base.removesuffix("/v1") if path.startswith("/") else f"{base}/"
        return base + path + mark + query

    def headers(self, model: str = "", beta: str | None = None) -> dict[str, str]:
        headers = {}
        key_header = ("authorization", "Bearer {}")
        if self.api == "messages":
            headers["anthropic-version"] = self.own.api_version or _ANTHROPIC_VERSION
            key_header = key_header if self.has_token else ("x-api-key", "{}")
        own = self.own.headers or {}
        if self.key and not any(KEY_MARK in text for text in own.values()):
            name, template = self.preset.key_header or key_header
            headers[name] = template.format(self.key)
        if "folder_header" in self.preset.quirks and (uri := re.match(r"\w+://(\w+)/", model)):
            headers["openai-project"] = uri[1]
        for name, text in own.items():
            headers[name.lower()] = text.replace(KEY_MARK, self.key or "").strip()
        if beta:
            betas = filter(None, [headers.get("anthropic-beta"), beta])
            headers["anthropic-beta"] = ",".join(betas)
        return headers


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1?", host))


def is_embedded(name: str) -> bool:
    return name.partition("/")[0] == "local"


def provider_names(settings: Settings) -> list[str]:
    return list(dict.fromkeys([*PRESETS, *settings.providers]))


def locate(name: str, settings: Settings) -> tuple[Endpoint, str]:
    """Return a model's endpoint, and its name there, which is empty for a bare provider."""
    if settings.base_url:
        name = name.removeprefix(f"{CUSTOM}/") if CUSTOM in settings.providers else name
        return adhoc_endpoint(settings.base_url, settings), name
    provider, _, model = name.partition("/")
    names = provider_names(settings)
    if provider not in names:
        hint = did_you_mean(provider, [*names, "local"]) if model else ""
        raise UsageError(
            f"The model {name!r} names no provider that kodik knows.{hint}\n"
            f"Write PROVIDER/NAME with one of {', '.join(names)}, local; or set base_url."
        )
    return named_endpoint(provider, settings), model


def adhoc_endpoint(base_url: str, settings: Settings) -> Endpoint:
    known = (preset for preset in PRESETS.values() if same_server(preset.base_url, base_url))
    preset = next(known, Preset())
    address = checked_address(base_url, settings.api, preset, "base_url")
    stored, key, own = settings.providers.get(CUSTOM), settings.api_key, ProviderSettings()
    # The key that `login` stored for this address.
    if stored and not key and same_server(stored.base_url, address):
        key = stored.api_key
        own = own if key else ProviderSettings(api_key_keyring=stored.api_key_keyring)
    return _with_key(Endpoint(None, address, settings.api, key, preset, own))


def named_endpoint(provider: str, settings: Settings) -> Endpoint:
    preset = PRESETS.get(provider, Preset())
    own = settings.providers.get(provider, ProviderSettings())
    api = own.api or preset.api
    usual = _address_in_environment(preset) or preset.base_url
    setting = f"providers.{provider}.base_url"
    if not (chosen := own.base_url or usual):
        raise UsageError(f"The provider {provider} has no address. Set {setting}.")
    source = setting if own.base_url else preset.address_variable or setting
    address = checked_address(chosen, api, preset, source)
    # The vendor's key follows a changed address only when `api_key_env` names it.
    if own.api_key_env or not (usual is None or same_server(usual, address)):
        preset = replace(preset, key_variable=own.api_key_env, token_variable=None)
    if (urlsplit(address).hostname or "").endswith("aiplatform.googleapis.com"):
        # Vertex serves Gemini, under whatever name the user gives it.
        preset = replace(preset, vision=True, quirks=PRESETS["gemini"].quirks)
    return _with_key(Endpoint(provider, address, api, own.api_key, preset, own))


def require_key(endpoint: Endpoint) -> None:
    if endpoint.lacks_key:
        raise UsageError(
            f"{endpoint.label} needs a key. Set {endpoint.how_to_set_key}, or run `kodik login`."
        )


def _variable(name: str | None) -> str | None:
    return os.environ.get(name or "", "").strip() or None


def _address_in_environment(preset: Preset) -> str | None:
    """Read a vendor's variable, which may lack the path; OLLAMA_HOST also the scheme and port."""
    if not (address := _variable(preset.address_variable)):
        return None
    address = address.rstrip("/")
    if "://" not in address:
        host = "localhost" + address if address.startswith(":") else address
        has_port = re.search(r":\d+(/|$)", host) or not preset.self_hosted
        address = f"http{'' if preset.self_hosted else 's'}://{host}{'' if has_port else ':11434'}"
    return f"{address}/v1" if preset.base_url and address.count("/") == 2 else address


def _with_key(endpoint: Endpoint) -> Endpoint:
    if endpoint.key_command or endpoint.key_entry:
        return endpoint
    key = endpoint.key or _variable(endpoint.preset.key_variable)
    token = None if key else _variable(endpoint.preset.token_variable)
    if (key := key or token) and not (key.isascii() and key.isprintable()):
        raise UsageError("The API key holds a line break or a letter outside ASCII. Copy it again.")
    return replace(endpoint, key=key, has_token=bool(token))
