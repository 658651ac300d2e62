"""The attributes and arguments that are known not to change a model's output.

Everything else goes into the key. Credentials are set apart here, and count at a custom endpoint.
"""

from functools import lru_cache

from .._origins import words
from .clients import is_account
from .credentials import is_credential

_PATIENCE = words(
    """timeout request_timeout default_request_timeout stream_chunk_timeout max_retries
    retry_min_seconds retry_max_seconds"""
)
# How the request travels, and whether the reply comes in pieces.
_TRANSPORT = _PATIENCE | words(
    """http_client http_async_client async_http_client
    http_socket_options reuse_client openai_proxy anthropic_proxy keep_alive
    stream streaming stream_usage stream_options disable_streaming
    prompt_cache_key prompt_cache_retention"""
)
# What a wrapper keeps for its own use.
_BOOKKEEPING = words(
    "verbose callbacks callback_manager rate_limiter show_progress show_progress_bar"
)
_BY_PACKAGE = {
    # Tracing, token counting, and this cache itself.
    "langchain_core": words(
        "name tags metadata cache profile custom_get_token_ids require_finish_signal _serialized"
    ),
    # The test doubles' place in their list of replies.
    "langchain_core.language_models.fake": words("i"),
    "langchain_openai": words(
        """include_response_headers validate_base_url batch_size chunk_size _openai_api_default
        _langsmith_gateway_headers"""
    ),
    # `_client_params` repeats the fields.
    "langchain_anthropic": words(
        "_client_params _langsmith_gateway_headers _base_url_from_gateway"
    ),
    "langchain_google_genai": words("_client_cleanup _langsmith_gateway_headers"),
    # `config` is botocore's transport.
    "langchain_aws": words("config _langsmith_gateway_headers"),
    "langchain_ollama": words("validate_model_on_init"),
    # The tokenizer only sizes batches.
    "langchain_mistralai.embeddings": words("tokenizer"),
    # A parser's instructions reach the key through the messages.
    "llama_index.core.llms": words("output_parser"),
    "llama_index.core.base.embeddings": words("embed_batch_size num_workers embeddings_cache"),
    "llama_index.llms.azure_openai": words("use_azure_ad"),
    # What the server said about the model.
    "llama_index.llms.google_genai": words("_model_meta"),
    # boto's sessions and transport. The endpoint is read from `_client`.
    "llama_index.llms.bedrock_converse": words(
        """profile_name botocore_session botocore_config verify _config _asession _async_client
        _boto_client_kwargs"""
    ),
}

# Call arguments that take the place of the attribute of the same name. Elsewhere an argument
# may be ignored or sent another way, so it is keyed apart from the attributes.
_SAMPLING = "temperature top_p "
_OVERRIDES = {
    "langchain_openai.chat_models.azure": words(_SAMPLING + "seed n stop reasoning_effort"),
    "langchain_openai.chat_models.base": words(
        _SAMPLING + "seed max_tokens n stop presence_penalty frequency_penalty reasoning_effort"
    ),
    "langchain_openai.llms": words(_SAMPLING + "seed max_tokens"),
    "langchain_anthropic.chat_models": words(_SAMPLING + "top_k max_tokens"),
    "langchain_google_genai.chat_models": words(_SAMPLING + "top_k max_output_tokens"),
    "langchain_aws.chat_models.bedrock_converse": words("temperature"),
    "llama_index.llms.openai.base": words("temperature"),
}


@lru_cache(maxsize=4096)
def is_neutral_argument(name: str) -> bool:
    return name in _TRANSPORT or is_credential(name) or is_account(name)


def is_neutral_attribute(kind: type, name: str) -> bool:
    bare = name.lstrip("_")
    if bare in _BOOKKEEPING or is_neutral_argument(bare):
        return True
    return any(
        name in names and base.__module__.startswith(package)
        for package, names in _BY_PACKAGE.items()
        for base in kind.__mro__
    )


def overriding_arguments(kind: type) -> frozenset[str]:
    found = (names for package, names in _OVERRIDES.items() if kind.__module__.startswith(package))
    return next(found, frozenset())
