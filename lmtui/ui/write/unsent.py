"""What was typed in Write and is in no session yet."""

from msgspec import Struct

from lmtui.ui.state import StateStore


class _Texts(Struct, frozen=True, omit_defaults=True):
    typed: str = ""
    sending: tuple[str, ...] = ()

    def merged(self, older: "_Texts") -> "_Texts":
        """What another instance left comes back to the field too."""
        texts = dict.fromkeys((*older.sending, older.typed, *self.sending))
        return _Texts(self.typed, tuple(each for each in texts if each and each != self.typed))


class Unsent:
    def __init__(self, store: StateStore) -> None:
        self._kept = store.persist("message", _Texts, _Texts())
        self._typed = ""
        """The field's text."""
        self._sending: list[str] = []
        """Messages that have left the field, and wait for the model to load or to be free."""
        self._returned = list(filter(None, (*self._kept.value.sending, self._kept.value.typed)))
        """Messages on their way back to the field."""

    @property
    def returning(self) -> str:
        """What the field will hold once the returned messages are in it."""
        return "\n".join(filter(None, (*self._returned, self._typed)))

    def type(self, text: str) -> None:
        self._typed = text
        self._keep()

    def start_sending(self, text: str) -> None:
        self._sending.append(text)
        self._keep()

    def finish_sending(self, text: str, *, arrived: bool) -> None:
        self._sending.remove(text)
        if not arrived:
            self._returned.append(text)
        self._keep()

    def take_returned(self, typed: str) -> str | None:
        """The field's new text, if a message has come back: that, then what was typed since."""
        if not self._returned:
            return None
        self._typed = typed
        self._typed, self._returned = self.returning, []
        self._keep()
        return self._typed

    def _keep(self) -> None:
        self._kept.set(_Texts(self._typed, (*self._returned, *self._sending)))
