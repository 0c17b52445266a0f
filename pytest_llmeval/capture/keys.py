"""Placeholders for the providers' keys, without which their SDKs do not start."""

from collections.abc import MutableMapping

_KEYS = (
    *("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY"),
    *("AZURE_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "OPENROUTER_API_KEY", "FIREWORKS_API_KEY"),
    *("GROQ_API_KEY", "MISTRAL_API_KEY", "TOGETHER_API_KEY", "DEEPSEEK_API_KEY", "XAI_API_KEY"),
    *("CO_API_KEY", "COHERE_API_KEY", "CEREBRAS_API_KEY", "GOOGLE_API_KEY"),
)
_PLACEHOLDER = "no-key"
"""Too short to be masked as a secret."""


def start_without_keys(environment: MutableMapping[str, str], *, replace: bool = False) -> None:
    """Give a placeholder to each key that is missing, or empty as a fork's secrets are.

    With `replace`, real keys go too, so that not even a child process can pay for a call.
    """
    for name in _KEYS:
        if replace or not environment.get(name):
            environment[name] = _PLACEHOLDER
    if "AZURE_OPENAI_ENDPOINT" not in environment:
        # With both keys, the openai module would not know which of the two to call.
        environment.setdefault("OPENAI_API_TYPE", "openai")
    elif not environment["AZURE_OPENAI_ENDPOINT"]:  # It is often kept as a secret too.
        environment["AZURE_OPENAI_ENDPOINT"] = "https://no-key.invalid"
