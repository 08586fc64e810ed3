from collections.abc import Mapping

from tandem import _native


class Options:
    """The command's flags for the mode and for memory, and `fallback`. A bad one raises at once."""

    def __init__(self, given: Mapping[str, object] | None = None) -> None:
        rest = dict(given or {})
        fallback = rest.pop("fallback", True)
        if not isinstance(fallback, bool):
            raise _native.InputError(f"fallback must be True or False, not {fallback!r}")
        self.may_fall_back = fallback
        self.flags = {name: str(value) for name, value in rest.items() if value is not None}
        self.is_eager = _native.is_eager(self.flags)
