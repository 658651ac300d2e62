"""A call whose answer is a sample, so that an equal one in the same run wants another."""

from typing import TypeVar

from msgspec import structs

from .._engine.call import Call
from .._engine.runs import RunLog
from .._policy import Request, is_deterministic

T = TypeVar("T")


class SampledCall(Call[T]):
    log: RunLog | None = None
    """Of the run that it is part of."""
    batch: RunLog | None = None
    copy = 0
    """How many equal prompts come before it in its batch, if that is known beforehand."""

    def repeat(self, key: bytes, request: Request) -> tuple[int, ...]:
        outer, copy = self.options.repeat, self.copy
        in_run = self.log.count((key, outer, copy)) if self.log else 0
        in_batch = self.batch.count((key, outer, copy, in_run)) if self.batch else 0
        if (copy or in_batch) and is_deterministic(request):
            copy = in_batch = 0
        if in_run or copy or in_batch:
            self.options = structs.replace(self.options, repeat=(*outer, in_run, copy, in_batch))
        return self.options.repeat
