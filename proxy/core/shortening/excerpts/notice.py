"""The wording of an excerpt's markers."""

# Small models are sensitive to these words. Without the heading they take a matching error line for the tool's own
# failure, and when told that the result is "only a part" they apologise instead of answering.
HEADING = "Found:\n"
ALL_ROWS = "all rows cut"
WARNING = "as less relevant, so a count or sum would be wrong"


class Notice:
    """Writes the markers of one excerpt. Only the first summary has the warning and the advice."""

    def __init__(self, advice: str, filled: bool) -> None:
        self.filled = filled  # the excerpt has its ends, so each gap is marked where it lies
        self._pending = f" {WARNING}. {advice}" if advice else f" {WARNING}"

    def summary(self, what_is_cut: str) -> str:
        words, self._pending = self._pending, ""
        return marker(what_is_cut + words)


def marker(words: str) -> str:
    return f"[…{words}…]"
