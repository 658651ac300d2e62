"""Adds up the tokens that hits saved, and prices them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from .._errors import ConfigurationError

Prices: TypeAlias = Mapping[str, tuple[float, float]]
"""For each model, the dollars that a million input tokens and a million output tokens cost."""

OTHER = "(other)"
_MILLION = 10**6
# Long prompts cost more for each token. Providers' steps lie at multiples of this.
_BAND_TOKENS = 4000
_NO_USAGE = -1
_BEDROCK_ID = re.compile(r"([a-z-]+\.)+[a-z].*:\d")


@dataclass
class ModelSavings:
    """What one model's hits saved. `cost` covers the hits that are not `unpriced`."""

    hits: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    unpriced: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Savings:
    """Adding is quick, because prices are looked up only for a report. It takes no lock."""

    def __init__(self, prices: Prices | None = None, max_models: int = 500) -> None:
        self._prices = _checked(prices)
        self._max_models = max_models
        self._models: dict[str, dict[int, list[int]]] = {}

    def add(self, model: str, usage: Mapping[str, Any] | None) -> None:
        bands = self._models.get(model)
        if bands is None:
            crowded = len(self._models) >= self._max_models
            bands = self._models.setdefault(OTHER if crowded else model, {})
        sent = received = 0
        if usage:
            sent, received = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
        band = (sent - 1) // _BAND_TOKENS if sent else 0 if received else _NO_USAGE
        if sums := bands.get(band):
            sums[0] += 1
            sums[1] += sent
            sums[2] += received
        else:
            bands[band] = [1, sent, received]

    def by_model(self) -> dict[str, ModelSavings]:
        report = {}
        for model, bands in self._models.copy().items():
            saved = report[model] = ModelSavings()
            for band, (hits, sent, received) in bands.copy().items():
                saved.hits += hits
                saved.input_tokens += sent
                saved.output_tokens += received
                if rates := band != _NO_USAGE and (self._prices.get(model) or _listed(model, band)):
                    cost = (sent * rates[0] + received * rates[1]) / _MILLION
                    saved.cost = (saved.cost or 0.0) + cost
                else:
                    saved.unpriced += hits
        return report


def total_cost(models: Mapping[str, ModelSavings]) -> float | None:
    """Add up what is known. With hits, but no price for any of them, return None."""
    known = [saved.cost for saved in models.values() if saved.cost is not None]
    return math.fsum(known) if known or not models else None


@lru_cache(maxsize=4096)
def _listed(model: str, band: int) -> tuple[float, float] | None:
    """Return a model's list prices for prompts of one length, from the bundled data."""
    from genai_prices import Usage, calc_price

    sent = band * _BAND_TOKENS + _BAND_TOKENS // 2
    name, provider = _reference(model)
    try:
        price = calc_price(
            Usage(input_tokens=sent, output_tokens=_MILLION), name, provider_id=provider
        )
    except (LookupError, ValueError):
        return None
    rates = float(price.input_price * _MILLION / sent), float(price.output_price)
    return rates if any(rates) else None  # the data lists some models without prices


def _reference(model: str) -> tuple[str, str | None]:
    """Return the name and the provider under which the price data knows a model."""
    model = model.removeprefix("models/")
    if _BEDROCK_ID.match(model):
        return model, "aws"
    if "/" in model:
        provider, _, name = model.partition("/")
        return name, provider
    if model.startswith("text-embedding-"):
        return model, "openai"
    # `deepseek-r1:7b` runs under Ollama, and does not cost what its maker's API does.
    return model, "ollama" if ":" in model and not model.startswith("ft:") else None


def _checked(prices: object) -> dict[str, tuple[float, float]]:
    def is_pair(rates: object) -> bool:
        return (
            isinstance(rates, tuple | list)
            and len(rates) == 2
            and all(type(rate) in (int, float) and 0 <= rate < math.inf for rate in rates)
        )

    if prices is None:
        return {}
    if isinstance(prices, Mapping) and all(type(m) is str and is_pair(prices[m]) for m in prices):
        return {model: (rates[0], rates[1]) for model, rates in prices.items()}
    raise ConfigurationError(
        "prices must give each model's dollars for a million input and output tokens, such as "
        f'{{"my-model": (0.15, 0.60)}}; got {prices!r}.'
    )
