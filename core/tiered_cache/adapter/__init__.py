"""What the framework adapters are built from. Applications do not need it."""

from .._blocks import Tenants, current_options, keeping_options, using
from .._concurrency.runtime import ASYNCIO, BLOCKING, Runtime, as_async, drive
from .._engine.call import Call
from .._engine.lookup import Lookup
from .._engine.receipts import Receipt, collecting
from .._engine.runs import Delivery, RunLog
from .._errors import Uncacheable, require
from .._keys.canonical import Keyer, by_name, file_digest, tagged
from .._keys.frameworks import Framework, Holdings, Role
from .._keys.media import content_at, contents_in
from .._keys.objects import Flat, Reader
from .._keys.recast import BINDING, Recast, harmless_copy, plain, recast
from .._options import OPTION_NAMES, Options
from .._providers.replies import check_not_empty, check_reply, endings, is_response, usage_in
from .._providers.scrubber import Scrubber
from .._storage.codec import Owned, assemble
from .._storage.ids import alias_id, original_id
from .._storage.packed import MARKER, Marker, Packed
from ._binding import Binding, binding_of
from ._documents import Documents
from ._embeddings import Embedding, Vector
from ._messages import CallIds, trimmed
from ._models import ModelCall
from ._observer import Observer
from ._pipelines import PipelineCall
from ._repeats import SampledCall
from ._streams import StreamCall, pieces
from ._wrapping import is_stock, streams_keep_options, wrap

__all__ = [
    "ASYNCIO",
    "BINDING",
    "BLOCKING",
    "MARKER",
    "OPTION_NAMES",
    "Binding",
    "Call",
    "CallIds",
    "Delivery",
    "Documents",
    "Embedding",
    "Flat",
    "Framework",
    "Holdings",
    "Keyer",
    "Lookup",
    "Marker",
    "ModelCall",
    "Observer",
    "Options",
    "Owned",
    "Packed",
    "PipelineCall",
    "Reader",
    "Recast",
    "Receipt",
    "Role",
    "RunLog",
    "Runtime",
    "SampledCall",
    "Scrubber",
    "StreamCall",
    "Tenants",
    "Uncacheable",
    "Vector",
    "alias_id",
    "as_async",
    "assemble",
    "binding_of",
    "by_name",
    "check_not_empty",
    "check_reply",
    "collecting",
    "content_at",
    "contents_in",
    "current_options",
    "drive",
    "endings",
    "file_digest",
    "harmless_copy",
    "is_response",
    "is_stock",
    "keeping_options",
    "original_id",
    "pieces",
    "plain",
    "recast",
    "require",
    "streams_keep_options",
    "tagged",
    "trimmed",
    "usage_in",
    "using",
    "wrap",
]
