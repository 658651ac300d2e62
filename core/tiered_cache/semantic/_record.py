"""What is kept of one question."""

from msgspec import Struct

from .._storage.entry import Entry
from ._wording import Wording


class Lesson(Struct, array_like=True, frozen=True, gc=False):
    """Whether the nearest question's answer would have been right, learned from a model call.

    Attributes:
        signs: What could be seen of the match beforehand.
        allowed: No veto stood against it.
        trusted: It was thought safe enough to serve.
        weight: How many questions it stands for. An audit stands for those that were served.
    """

    signs: tuple[float, ...]
    allowed: bool
    trusted: bool
    weight: float
    wrong: bool


class Record(Struct, array_like=True, frozen=True, gc=False):
    """Attributes:
    group: Equal for requests that differ in nothing but their question.
    entry: The answer's entry without its reply: its key, and what says when it ends.
    vector: Little-endian 16-bit floats.
    answer: A digest of the reply, or nothing if it cannot be compared.
    text: The question itself, only if a verifier needs it.
    form: The hash of its plain form, or nothing if it may not be reworded. It is None in a
        record from a release that had no plain forms.
    """

    group: bytes
    entry: Entry
    vector: bytes
    wording: Wording
    answer: bytes
    lesson: Lesson | None = None
    text: str | None = None
    form: bytes | None = None
