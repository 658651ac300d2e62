"""What the framework adapters are built from. Applications do not need it."""

from .._call import MARKER, Call, Marker, Packed
from .._errors import Uncacheable, require
from .._ids import alias_id, original_id
from .._keys import Keyer, by_name, file_digest
from .._options import OPTION_NAMES, Options, current_options
from .._reading._recast import Recast, plain, recast
from .._replies import check_not_empty, check_reply, endings, is_response, usage_in
from .._runtime import ASYNCIO, BLOCKING, Runtime, as_async, drive
from .._scrubber import Scrubber
from .._ticket import Receipt, Ticket, collecting
from .._uses import Uses
from .._values import Owned, assemble
from ._binding import Binding, binding_of
from ._embeddings import Embedding, Vector
from ._messages import CallIds, local_file, trimmed
from ._models import ModelCall
from ._pipelines import PipelineCall
from ._streams import Relay, StreamCall, abegun_under, astream, begun_under, pieces, stream

__all__ = [
    "ASYNCIO",
    "BLOCKING",
    "MARKER",
    "OPTION_NAMES",
    "Binding",
    "Call",
    "CallIds",
    "Embedding",
    "Keyer",
    "Marker",
    "ModelCall",
    "Options",
    "Owned",
    "Packed",
    "PipelineCall",
    "Recast",
    "Receipt",
    "Relay",
    "Runtime",
    "Scrubber",
    "StreamCall",
    "Ticket",
    "Uncacheable",
    "Uses",
    "Vector",
    "abegun_under",
    "alias_id",
    "as_async",
    "assemble",
    "astream",
    "begun_under",
    "binding_of",
    "by_name",
    "check_not_empty",
    "check_reply",
    "collecting",
    "current_options",
    "drive",
    "endings",
    "file_digest",
    "is_response",
    "local_file",
    "original_id",
    "pieces",
    "plain",
    "recast",
    "require",
    "stream",
    "trimmed",
    "usage_in",
]
