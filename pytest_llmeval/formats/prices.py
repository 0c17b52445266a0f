"""What a call cost, and the most that it can cost."""

import re
import unicodedata
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.system.serial import to_json, well_formed

# Room for what a chat template adds: a preamble, and the marks around each message.
_PREAMBLE_TOKENS = 256
_TOKENS_AROUND_MESSAGE = 16
# Room for the instructions that a provider writes around a JSON Schema.
_TOKENS_AROUND_SCHEMA = 512
# The same for tools: once for all of them, and the marks around each tool, call and result.
_TOKENS_AROUND_TOOLS = 1024
_TOKENS_AROUND_TOOL = 64
# Providers scale an image down. The dearest, gpt-4o-mini, then counts up to 48,169 tokens.
_TOKENS_OF_IMAGE = 50_000


class Tokens(Struct, frozen=True):
    input: int
    """All of the prompt, with what the provider read from its cache or wrote to it."""
    output: int
    cache_read: int = 0
    cache_write: int = 0

    @property
    def usage(self) -> Usage:
        return Usage(self.input, self.output)


class Pricing(Struct, frozen=True):
    model: str
    price: Price | None
    provider: str | None
    """Whose list prices apply, when the settings give no price."""

    def cost(self, tokens: Tokens | None, at: datetime | None = None) -> float | None:
        """Dollars, or `None` if they are unknown."""
        if self.price == Price(0, 0):
            return 0.0
        if tokens is None:
            return None
        if self.price:
            return (tokens.input * self.price.input + tokens.output * self.price.output) / 1e6
        return _list_price(self.provider, self.model, tokens, at) if self.provider else None

    def most_cost(self, request: Request) -> float | None:
        output = request.params.max_tokens
        if output is None:
            return None
        prompt = _PREAMBLE_TOKENS + sum(
            _most_tokens(message.content + (message.native or "")) + _TOKENS_AROUND_MESSAGE
            for message in request.messages
        )
        prompt += _TOKENS_OF_IMAGE * sum(len(message.images) for message in request.messages)
        if request.json_schema:
            prompt += _most_tokens(request.json_schema) + _TOKENS_AROUND_SCHEMA
        uses = [use for message in request.messages for use in message.tool_uses]
        if parts := [*request.tools, *uses]:
            prompt += _TOKENS_AROUND_TOOLS + sum(
                _most_tokens(to_json(part).decode()) + _TOKENS_AROUND_TOOL for part in parts
            )
        # A write to the provider's cache can cost extra, and some prices go by the hour.
        now = datetime.now(UTC)
        costs = [
            self.cost(Tokens(prompt, output, cache_write=written), at)
            for written in (0, prompt)
            for at in (now, now + timedelta(hours=1))
        ]
        return max((cost for cost in costs if cost is not None), default=None)


def priced(reply: Reply, price: Price | None) -> Reply:
    """Give a reply the cost of its tokens, if the settings name a price."""
    if price is None:
        return reply
    usage = reply.usage
    tokens = Tokens(usage.input_tokens, usage.output_tokens) if usage else None
    return structs.replace(reply, cost=Pricing("", price, None).cost(tokens))


def _most_tokens(text: str) -> int:
    """Give an upper bound on the tokens of a text.

    A token is at least a byte, of the text or of the form that a tokenizer normalises it to.
    """
    text = well_formed(text)
    return max(len(text.encode()), len(unicodedata.normalize("NFKC", text).encode()))


def _list_price(provider: str, model: str, tokens: Tokens, at: datetime | None) -> float | None:
    """Look up a price in the data that comes with genai-prices. Nothing is fetched."""
    try:
        import genai_prices
    except ModuleNotFoundError:
        return None
    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )

    def price_of(name: str) -> float | None:
        try:
            found = genai_prices.calc_price(
                usage, name, provider_id=provider, genai_request_timestamp=at
            )
        except (LookupError, ValueError):
            return None
        return float(found.total_price)

    price = price_of(model)
    if price is not None or provider != "aws":
        return price
    # Bedrock also takes a name without its date and version, which the list may have only with.
    from genai_prices.data import providers

    versioned = re.compile(rf"{re.escape(model)}-(\d{{8}}-v)?\d+:\d+$")
    names = (versioned.search(m.id) for p in providers if p.id == provider for m in p.models)
    return next((price_of(name[0]) for name in names if name), None)
