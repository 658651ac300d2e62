"""Answers a paraphrase with the stored reply to its original. Importing this needs no extra."""

from typing import TYPE_CHECKING

from .. import _checks
from .._errors import require
from ._journal import erase_stored
from ._report import Report
from ._semantic import Semantic

if TYPE_CHECKING:
    from .._engine.engine import Engine, Matcher

__all__ = ["Report", "Semantic", "erase_stored", "matcher_for"]


def matcher_for(semantic: object, engine: "Engine") -> "Matcher":
    """Build what `Cache(semantic=...)` asks for."""
    settings = _checks.instance("semantic", semantic, Semantic)
    require("numpy", "semantic")
    from ._matcher import SemanticMatcher

    return SemanticMatcher(settings, engine)
