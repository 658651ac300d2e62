"""A request, and which requests and replies are cached. No I/O."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from . import _checks
from ._errors import ConfigurationError, Uncacheable
from ._providers.replies import searches
from ._storage.entry import LARGEST_BODY

# Dicts whose content providers pass on as settings.
_NESTED_SETTINGS = (
    "(call)",
    "llm_kwargs",
    "model_kwargs",
    "additional_kwargs",
    "additional_model_request_fields",
    "extra_body",
    "pipeline_kwargs",
    "generate_kwargs",
    "generation_config",
    "_generation_config",
    "config",
    "inferenceConfig",
    "toolConfig",
    "options",
)
_SERVER_STATE = frozenset(
    {
        "previous_response_id",
        "_previous_response_id",
        "use_previous_response_id",
        "track_previous_responses",
        "previous_interaction_id",
        "conversation",
        "conversation_id",
        "container",
        "thread",
        "reuse_last_container",
        "background",
    }
)
_LIVE_SETTINGS = frozenset(
    {"web_search_options", "search_parameters", "enable_search", "mcp_servers", "data_sources"}
)
_TOOL_LISTS = frozenset({"tools", "built_in_tools", "built_in_tool", "plugins"})
_WATCHED = _SERVER_STATE | _LIVE_SETTINGS | _TOOL_LISTS | {"temperature", "seed", "random_seed"}
_NOTEWORTHY = _WATCHED.union(_NESTED_SETTINGS)
# Any other sort of tool is taken to run at the provider.
_CALLER_RUN_TYPE = re.compile(
    r"(function|custom|namespace|object|apply_patch|local_shell|computer|bash|text_editor|memory"
    r"|tool_search)(_|$)"
)
_CALLER_RUN_FIELDS = frozenset(
    {"name", "function", "function_declarations", "functionDeclarations", "toolSpec", "cachePoint"}
)


class Request(Struct, frozen=True, gc=False):
    """All that decides an answer, as plain data.

    Attributes:
        kind: The sort of call, such as `chat`, `completion` or `function`.
        source: The class or function that answers.
        model: The model's name, for statistics. The key takes it from `settings`.
        settings: The model's settings and the call's arguments, by name.
        input: The messages, prompt or arguments.
    """

    kind: str
    source: Any
    model: str
    settings: dict[str, Any]
    input: Any


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What is cached, beyond the rules that always hold.

    Attributes:
        deterministic_only: Cache a model's reply only at temperature 0.
        trim_whitespace: Ignore whitespace at either end of a prompt or message.
        should_cache: Gets each `Request`; a false result sends it to the model uncached.
        validate: Gets the `Request` and the reply; a false result keeps the reply out.
        ignore_settings: Names of attributes, variables and headers that change no output.
        share_across_keys: Leave credentials, the organisation and the project out of a model's
            key at every endpoint.
        trust_urls: Take a URL in a request to stand for content that never changes.
        max_entry_bytes: Larger replies are not stored. Counted before compression.
    """

    deterministic_only: bool = False
    trim_whitespace: bool = False
    should_cache: Callable[[Request], object] | None = None
    validate: Callable[[Request, Any], object] | None = None
    ignore_settings: Collection[str] = frozenset()
    share_across_keys: bool = False
    trust_urls: bool = False
    max_entry_bytes: int = 16 * 2**20

    def __post_init__(self) -> None:
        ignored = _checks.labels("A name in ignore_settings", self.ignore_settings)
        object.__setattr__(self, "ignore_settings", ignored)
        if _checks.byte_count("max_entry_bytes", self.max_entry_bytes) > LARGEST_BODY // 2:
            raise ConfigurationError("max_entry_bytes must be at most 256 MiB.")
        for name in ("should_cache", "validate"):
            _checks.plain_function(name, getattr(self, name))

    def check_request(self, request: Request) -> None:
        if request.kind in ("chat", "completion", "structured"):
            self._check_settings(request.model, request.settings)
        elif request.kind == "function" and request.model:  # a raw SDK call
            self._check_settings(request.model, request.input)
        if self.should_cache is not None:
            _ask("predicate", "should_cache", self.should_cache, request)

    def check_reply(self, request: Request, reply: object) -> None:
        if self.validate is not None:
            _ask("rejected", "validate", self.validate, request, reply)

    def check_size(self, payload: bytes) -> None:
        if len(payload) > self.max_entry_bytes:
            raise Uncacheable("too_large", f"the reply is over {self.max_entry_bytes} bytes")

    def _check_settings(self, model: str, settings: Mapping[str, Any]) -> None:
        temperatures, seeded = [], False
        for name, value in _watched(settings):
            if name == "temperature":
                temperatures += [value] if isinstance(value, int | float) else []
            elif name in ("seed", "random_seed"):
                seeded = value != -1  # llama.cpp and Ollama draw a new seed for -1
            elif name in _SERVER_STATE:
                raise Uncacheable("server_state", f"`{name}` relies on state at the provider")
            elif name in _LIVE_SETTINGS or _has_live_tool(value):
                raise Uncacheable("live_tool", f"`{name}` has the provider run a live tool")
        if searches(model):
            raise Uncacheable("live_tool", "the model searches the web")
        # Which of several temperatures wins is the provider's affair: assume the highest.
        hottest = max(temperatures, default=None)
        if self.deterministic_only and hottest != 0:
            raise Uncacheable("temperature", "the policy caches only at temperature 0")
        if hottest is not None and hottest > 1 and not seeded:
            raise Uncacheable("temperature", "the temperature is above 1.0 and there is no seed")


def _ask(reason: str, name: str, function: Callable[..., object], *arguments: object) -> None:
    try:
        allowed = function(*arguments)
    except Exception as error:
        raise Uncacheable(reason, f"the policy's {name} raised {type(error).__name__}") from None
    if not allowed:
        raise Uncacheable(reason, f"the policy's {name} said no")


def _fields(value: object) -> Mapping[str, Any]:
    """Return the fields of a canonical dict or object, which is a tag and then a dict."""
    if type(value) is list and len(value) > 1 and type(value[0]).__name__ == "Ext":
        value = value[1]
    return value if type(value) is dict else {}


def _watched(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name in sorted(_NOTEWORTHY.intersection(settings)):
        value = settings[name]
        if name not in _WATCHED:
            yield from _watched(_fields(value))
        elif value is not None and value is not False and value != [] and value != "":
            yield name, value


def _has_live_tool(tools: Any) -> bool:
    tools = _fields(tools).get("tools", tools)  # Bedrock wraps the list
    single = type(tools) is not list or (_fields(tools) and tools[0].data != b"tuple")
    for tool in [tools] if single else tools:
        if type(tool) is dict and tool.get("type") == "function":  # by far the commonest
            continue
        fields = {name: value for name, value in _fields(tool).items() if value is not None}
        if isinstance(sort := fields.get("type"), str):
            if not _CALLER_RUN_TYPE.match(sort):
                return True
        elif fields and "name" not in fields and not _CALLER_RUN_FIELDS.issuperset(fields):
            return True
    return False


def is_deterministic(request: Request) -> bool:
    """Say whether a model is asked for the same reply each time: at temperature 0, or by a seed."""
    found = list(_watched(request.settings))
    seeded = any(name.endswith("seed") and value != -1 for name, value in found)
    return seeded or {value for name, value in found if name == "temperature"} == {0}
