from kodik_cli.memory.facts import find_secret

FILLER = "a1B2" * 9
SECRETS = [
    *(f"use {prefix}{FILLER}" for prefix in ("sk-proj-", "sk_live_", "ghp_", "glpat-", "xoxb-")),
    *(f"AIza{FILLER}", f"hf_{FILLER}", f"Authorization: Bearer {FILLER}", "AKIA" + "A1" * 8),
    *(f"use {prefix}{FILLER}" for prefix in ("xai-", "whsec_", "ya29.", "hvs.", "shpat_")),
    f"eyJ{FILLER}.eyJ{FILLER}.x",
    "-----BEGIN OPENSSH " + "PRIVATE KEY-----",
    "postgres://app:swordfish@db/main",
    "DB_PASSWORD=swordfish",
    "db password: swordfish",
    f"AWS_SECRET_ACCESS_KEY = '{FILLER}'",
    '{"api_key": "abc123def"}',
    "The password for the staging db is hunter22.",
    "Пароль от базы — qwerty123",
    "токен: 7f3a9c2e11",
]
HARMLESS = [
    "The password is kept in the vault; the token expires hourly.",
    "Set API_KEY=$OPENAI_API_KEY, token=<yours> or password: DB_PASSWORD",
    "postgres://app:${PASSWORD}@db and ssh://git@host:22/x",
    "token = os.environ['TOKEN2']; the secret is in ~/.config/app2/key",
    "Passwords use argon2id; the token is base64 and the secret is 32-byte",
    "max_tokens: 100000, the tokenizer is cl100k_base",
    "Token: expires after an hour",
    "sk-learn-compatible-estimators live in commit 3f786850e387550fdab836ed7e6dc881de23001b",
    "Пароль хранится в 1Password, токен обновляется каждые 3600 секунд",
]


def test_secrets_are_found():
    assert [text for text in SECRETS if not find_secret(text)] == []


def test_talk_about_secrets_is_not_one():
    assert [text for text in HARMLESS if find_secret(text)] == []
