"""Recognises the stored questions that differ from a new one only in harmless ways."""

import hashlib
from functools import cached_property
from itertools import product

from ._form import plain_form
from ._question import Question
from ._record import Record
from ._tasks import wants_an_answer

_DIGEST_BYTES = 16
# Change it when a rule is withdrawn, so that the forms which it gave match nothing.
_RULES = b"rules 1"
_USUAL_OPENINGS = [("How do I ", "How can I ", "How to "), ("What is ", "What's ")]


class Rewording:
    def __init__(self, question: Question, salt: bytes) -> None:
        self._question = question
        self._plain = plain_form(question.text)
        self.form = b""
        """The hash of the plain form, or nothing if the question may not be reworded."""
        if self._plain and wants_an_answer(question.text, question.around):
            plain = self._plain.encode(errors="surrogatepass")
            digest = hashlib.blake2s(plain, key=salt, person=_RULES, digest_size=_DIGEST_BYTES)
            self.form = digest.digest()

    def of(self, record: Record) -> bool:
        if not self.form:
            return False
        if record.form is None:
            return record.entry.key in self._likely_keys
        return record.form == self.form

    @cached_property
    def _likely_keys(self) -> set[bytes]:
        """A record with no form has only its key to prove its text, so try the usual wordings."""
        text = self._question.text.strip().rstrip(".?")
        texts = {text, text[0].upper() + text[1:]}
        for openings in _USUAL_OPENINGS:
            for opening in openings:
                if text.lower().startswith(opening.lower()):
                    texts.update(other + text[len(opening) :] for other in openings)
        texts.update([text.lower() for text in texts])
        wordings = map("".join, product(texts, ("", ".", "?")))
        return {self._question.key_with(w) for w in wordings if plain_form(w) == self._plain}
