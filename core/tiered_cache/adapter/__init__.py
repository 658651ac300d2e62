"""What the framework adapters are built from. Applications do not need it."""

from .._blocks import Tenants, current_options, keeping_options, using
from .._call import MARKER, Call, Marker, Packed
from .._errors import Uncacheable, require
from .._frameworks import Framework, Holdings, Role
from .._ids import alias_id, original_id
from .._keys import Keyer, by_name, file_digest, tagged
from .._media import content_at, contents_in
from .._options import OPTION_NAMES, Options
from .._reading._objects import Flat, Reader
from .._reading._recast import BINDING, Recast, harmless_copy, plain, recast
from .._receipts import Receipt, collecting
from .._replies import check_not_empty, check_reply, endings, is_response, usage_in
from .._runs import Delivery, RunLog
from .._runtime import ASYNCIO, BLOCKING, Runtime, as_async, drive
from .._scrubber import Scrubber
from .._ticket import Ticket
from .._values import Owned, assemble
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
    "Ticket",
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
