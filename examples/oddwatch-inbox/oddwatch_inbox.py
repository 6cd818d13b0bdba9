import json
from datetime import datetime

from oddwatch import plugins


class Inbox(plugins.Source):
    """A folder of JSON files with one row each, whose names sort in order of arrival."""

    class Options(plugins.Options):
        folder: plugins.ConfigPath
        """Where the files arrive."""

    def read(self, cursor: str | None) -> plugins.Batch:
        new = sorted(path for path in self.options.folder.glob("*.json") if path.name > (cursor or ""))
        taken = new[: plugins.BATCH_ROWS]
        records = [json.loads(path.read_bytes()) for path in taken]
        rows = [plugins.Row(datetime.fromisoformat(record.pop("time")), record) for record in records]
        return plugins.Batch(rows, cursor=taken[-1].name if taken else None, more=new != taken)


@plugins.hookimpl
def register_sources(register: plugins.RegisterSource) -> None:
    register("inbox", Inbox)
