"""The providers that kodik knows by name, and how each departs from its protocol."""

from typing import Literal

from kodik_cli.profile.settings import Api
from kodik_cli.values import value

Quirk = Literal[
    # Routes requests that share a `prompt_cache_key` to one cache.
    "cache_key",
    # Wants `reasoning_content` on every assistant message, even an empty one.
    "always_reasoning",
    # Wants a thought signature on the calls of other models too.
    "signed_calls",
    # Call ids are exactly nine letters and digits.
    "short_ids",
    # A user's message may not follow a tool's.
    "no_user_after_tool",
    "no_stream_options",
    # The folder in a `gpt://FOLDER/...` model name goes into a header as well.
    "folder_header",
    # Without `max_tokens`, asks for credit enough for the longest reply that the model can write.
    "output_limit",
    # Reasoning is switched off by `thinking`, and not by the effort "none".
    "thinking_switch",
]


@value
class Preset:
    base_url: str | None = None
    key_variable: str | None = None
    # The vendor's own variable for another address, which then gets the key too.
    address_variable: str | None = None
    api: Api = "chat"
    default_model: str | None = None
    # Runs on the user's own hardware: the key is optional and nothing has a price.
    self_hosted: bool = False
    # Whether its models take images, for when the server does not say.
    vision: bool = False
    # The provider's id in genai-prices.
    price_list: str | None = None
    # The header that carries the key and its format, where the protocol's own does not do.
    key_header: tuple[str, str] | None = None
    quirks: tuple[Quirk, ...] = ()
    # Another variable that the vendor's SDK reads. Its key goes as a bearer token.
    token_variable: str | None = None
    # The window to assume for a model of no known family.
    window: int = 32_768


# With no model chosen, the first whose key is set is used, else the first that is running.
PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        api="messages",
        default_model="claude-sonnet-5-6",
        vision=True,
        price_list="anthropic",
        token_variable="ANTHROPIC_AUTH_TOKEN",
    ),
    "openai": Preset(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        api="responses",
        default_model="gpt-6.2-sol",
        vision=True,
        price_list="openai",
        quirks=("cache_key",),
    ),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        default_model="anthropic/claude-sonnet-5.6",
        price_list="openrouter",
        quirks=("output_limit",),
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        default_model="gemini-3.8-flash",
        vision=True,
        price_list="google",
        quirks=("signed_calls",),
        token_variable="GOOGLE_API_KEY",
    ),
    "deepseek": Preset(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        default_model="deepseek-v4-pro",
        price_list="deepseek",
        quirks=("always_reasoning", "thinking_switch"),
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        default_model="mistral-medium-latest",
        price_list="mistral",
        quirks=("short_ids", "no_user_after_tool", "no_stream_options", "cache_key"),
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        default_model="openai/gpt-oss-120b",
        price_list="groq",
    ),
    "xai": Preset(
        "https://api.x.ai/v1", "XAI_API_KEY", api="responses", default_model="grok-4.7", vision=True
    ),
    "zai": Preset(
        "https://api.z.ai/api/coding/paas/v4",
        "ZAI_API_KEY",
        default_model="glm-5.3",
        quirks=("thinking_switch",),
    ),
    "moonshot": Preset(
        "https://api.moonshot.ai/v1",
        "MOONSHOT_API_KEY",
        default_model="kimi-k2.7-code",
        vision=True,
        quirks=("thinking_switch",),
    ),
    "minimax": Preset(
        "https://api.minimax.io/anthropic/v1",
        "MINIMAX_API_KEY",
        api="messages",
        default_model="MiniMax-M3",
    ),
    "cerebras": Preset(
        "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", default_model="gpt-oss-120b"
    ),
    "together": Preset(
        "https://api.together.ai/v1", "TOGETHER_API_KEY", default_model="moonshotai/Kimi-K3"
    ),
    "fireworks": Preset(
        "https://api.fireworks.ai/inference/v1",
        "FIREWORKS_API_KEY",
        default_model="accounts/fireworks/models/kimi-k3",
        quirks=("always_reasoning",),
    ),
    "xiaomi": Preset(
        "https://api.xiaomimimo.com/v1",
        "XIAOMI_API_KEY",
        default_model="mimo-v2.6-pro",
        quirks=("always_reasoning", "thinking_switch"),
    ),
    "kimi-code": Preset(
        "https://api.kimi.com/coding/v1",
        "KIMI_API_KEY",
        default_model="kimi-for-coding",
        quirks=("always_reasoning",),
        window=262_144,
    ),
    "qwen-plan": Preset(
        "https://token-plan.maas.qwencloudapi.com/compatible-mode/v1",
        "QWEN_TOKEN_PLAN_API_KEY",
        default_model="qwen3.8-max",
        window=200_000,
    ),
    "opencode-go": Preset(
        "https://opencode.ai/inference/go/openai/v1",
        "OPENCODE_API_KEY",
        default_model="kimi-k3.1-pro",
        window=500_000,
    ),
    "kodikrouter": Preset("https://api.kodikrouter.ru/v1", "KODIKROUTER_API_KEY"),
    "azure": Preset(
        None,
        "AZURE_OPENAI_API_KEY",
        "AZURE_OPENAI_ENDPOINT",
        api="responses",
        vision=True,
        price_list="azure",
        key_header=("api-key", "{}"),
        quirks=("cache_key",),
        window=128_000,
    ),
    "yandex": Preset(
        "https://llm.api.cloud.yandex.net/v1",
        "YC_API_KEY",
        key_header=("authorization", "Api-Key {}"),
        quirks=("folder_header",),
    ),
    "ollama": Preset(
        "http://localhost:11434/v1", None, "OLLAMA_HOST", api="ollama", self_hosted=True
    ),
    "lmstudio": Preset("http://localhost:1234/v1", "LM_API_TOKEN", self_hosted=True),
    "llamacpp": Preset("http://127.0.0.1:9931/v1", "LLAMA_API_KEY", self_hosted=True),
    "vllm": Preset("http://localhost:8000/v1", "VLLM_API_KEY", self_hosted=True),
}
