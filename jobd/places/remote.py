"""A place behind SSH."""

from jobd.jobdirs.layout import Layout
from jobd.jobdirs.records import Transfer, Transferred
from jobd.places.place import Here, Place
from jobd.places.settings import RemoteSettings


class Remote(Place):
    """Making one does no I/O, but for reading what an earlier daemon noted in `state_dir`."""

    def __init__(
        self, name: str, settings: RemoteSettings, instance: str, state_dir: str, here: Here
    ) -> None:
        self.name = name

    def layout(self, uid: int) -> Layout:
        raise NotImplementedError

    async def stage(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        raise NotImplementedError

    async def collect(self, uid: int, transfers: list[Transfer]) -> list[Transferred]:
        raise NotImplementedError
