"""What the framework adapters are built from. Applications do not need it."""

from .._blocks import Tenants, current_options, keeping_options, using
from .._call import MARKER, Call, Marker, Packed
from .._errors import Uncacheable, require
from .._frameworks import Framework, Holdings, Role
from .._keys import Keyer, by_name, file_digest, tagged
from .._media import content_at, contents_in
from .._options import OPTION_NAMES, Options
from .._reading._objects import Flat, Reader
from .._reading._recast import BINDING, Recast, plain, recast
from .._replies import check_ending, check_not_empty, endings, unbilled, usage_in
from .._runtime import ASYNCIO, BLOCKING, Runtime, as_async, drive
from .._ticket import Receipt, Ticket, collecting
from .._values import assemble
from ._binding import Binding, binding_of
from ._documents import Documents
from ._embeddings import Embedding, Vector
from ._messages import CallIds, trimmed
from ._models import ModelCall
from ._pipelines import PipelineCall
from ._streams import Relay, StreamCall, astream, pieces, stream
from ._wrapping import streams_keep_options, wrap

__all__ = [
    "ASYNCIO",
    "BINDING",
    "BLOCKING",
    "MARKER",
    "OPTION_NAMES",
    "Binding",
    "Call",
    "CallIds",
    "Documents",
    "Embedding",
    "Flat",
    "Framework",
    "Holdings",
    "Keyer",
    "Marker",
    "ModelCall",
    "Options",
    "Packed",
    "PipelineCall",
    "Reader",
    "Recast",
    "Receipt",
    "Relay",
    "Role",
    "Runtime",
    "StreamCall",
    "Tenants",
    "Ticket",
    "Uncacheable",
    "Vector",
    "as_async",
    "assemble",
    "astream",
    "binding_of",
    "by_name",
    "check_ending",
    "check_not_empty",
    "collecting",
    "content_at",
    "contents_in",
    "current_options",
    "drive",
    "endings",
    "file_digest",
    "keeping_options",
    "pieces",
    "plain",
    "recast",
    "require",
    "stream",
    "streams_keep_options",
    "tagged",
    "trimmed",
    "unbilled",
    "usage_in",
    "using",
    "wrap",
]
