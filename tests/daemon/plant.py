"""A pump whose rows a test makes up as it goes, and the operator who answers its pages."""

from contextlib import contextmanager

import pandas as pd

from oddwatch.config.file import store_url
from oddwatch.store.database import Database
from tests.project import metrics, webhook


def tell(project, kind, *arguments, **options):
    """Call one of the store's feedback functions, as another process would."""
    with Database(store_url(project.config)) as database:
        return kind(database, *arguments, clock=project.clock, **options)


class Plant:
    """Unless it is `live`, each step is a `run --once`, so that the daemon restarts all the time."""

    def __init__(self, project, receiver, settings="", seed=0):
        self.project, self._receiver, self._daemon = project, receiver, None
        self._calm, self._done = metrics(6000, seed=seed), 0
        project.watch_file(f"notify_backlog = true\nalert_on_silence = false\n{settings}", webhook(receiver))

    @contextmanager
    def live(self):
        with self.project.daemon() as self._daemon:
            yield self
        self._daemon = None

    @property
    def now(self):
        """The time of the next row."""
        return self._calm.index[self._done].to_pydatetime()

    def add(self, rows, **offsets):
        frame = self._calm[self._done : self._done + rows]
        self.project.append(frame + pd.Series(offsets, dtype=float).reindex(frame.columns, fill_value=0))
        self._done += rows

    def run(self, rows=0, **offsets):
        """Returns the incidents that paged meanwhile, as they were sent."""
        sent = len(self._receiver.requests)
        if self._daemon is None:
            self.add(rows, **offsets)
            assert self.project.run_once()
        else:
            for start in range(0, rows or 1, 25):
                self.add(min(25, rows - start), **offsets)
                self.project.tick(self._daemon)
            for _ in range(2):  # a refit aside is begun by one and stored by the next
                self.project.tick(self._daemon)
            assert self._daemon.monitors["pump"].trouble is None
        return [r.json["incident"] for r in self._receiver.requests[sent:] if r.json["event"] == "opened"]

    def fault(self, rows=12, **offsets):
        """A fault that passes."""
        if self._daemon is None:
            self.add(rows, **offsets)
            return self.run(60)
        return self.run(rows, **offsets) + self.run(60)

    def tell(self, kind, *arguments, **options):
        return tell(self.project, kind, *arguments, **options)

    def one(self, query):
        [(value,)] = self.project.sql(query)
        return value

    def reason(self, incident):
        return self.one(f"SELECT reason FROM incidents WHERE id = {incident['id']}")

    def model(self, column="id"):
        return self.one(f"SELECT m.{column} FROM models m JOIN entities e ON e.model_id = m.id")
