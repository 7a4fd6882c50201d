"""Where a feed's next pass starts."""

from leanfeed._feeding.state import Place


class Cursor:
    """`fresh` is the start of an epoch over all the feed's rows."""

    def __init__(self, place: Place, fresh: Place) -> None:
        self._fresh = fresh
        self.move(place)

    @property
    def place(self) -> Place:
        return self._place

    @property
    def unsettled(self) -> bool:
        """Whether other processes are in the middle of a pass, at places unknown here."""
        return False

    def move(self, place: Place) -> None:
        self._place = place

    def start_of(self, epoch: int) -> Place:
        return self._fresh._replace(epoch=epoch)
