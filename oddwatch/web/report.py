"""A scan's charts as one HTML file, which needs nothing else."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oddwatch.clock import SECOND, to_datetime, to_micros
from oddwatch.detect.expected.readings import rates
from oddwatch.engine.entity import Entity
from oddwatch.engine.join import join_rows
from oddwatch.engine.replay import Replay
from oddwatch.errors import OddwatchError
from oddwatch.records import Incident
from oddwatch.store.read.timeline import CONTEXT_ROWS, POINTS, Point
from oddwatch.web import assets, charts
from oddwatch.web.render import render

ENTITIES = 20  # only this many entities and incidents get charts, the oddest first
INCIDENTS = 50
WHOLE_POINTS = 4_000  # more than the dashboard's, since zooming cannot fetch more


@dataclass
class _Scored:
    """One entity's rows and verdicts, end to end."""

    entity: Entity

    def __post_init__(self) -> None:
        stretches = self.entity.stretches
        self.rows = join_rows([stretch.rows for stretch in stretches])
        self.chi2 = np.concatenate([stretch.verdicts.chi2 for stretch in stretches])
        self.anomaly = np.concatenate([stretch.verdicts.anomaly for stretch in stretches])
        self.stretch = np.repeat(np.arange(len(stretches)), [len(stretch.rows) for stretch in stretches])
        self.versions = {id(fit): version for version, fit in enumerate(self.entity.fits, 1)}

    def points(self, first: int, end: int, count: int, features: list[str]) -> list[Point]:
        """The oddest row in each of `count` stretches of time, among rows [first, end)."""
        times = self.rows.times
        kept = first + np.flatnonzero(~np.isnan(self.chi2[first:end]))
        if len(kept) > count:
            bucket = (times[kept] - times[kept[0]]) // ((times[kept[-1]] - times[kept[0]]) // count + 1)
            order = np.lexsort((-self.chi2[kept], bucket))
            kept = kept[order[np.unique(bucket[order], return_index=True)[1]]]
        now, before = self.rows[kept].columns(features), self.rows[kept - 1].columns(features)
        per_second = rates(now - before, ((times[kept] - times[kept - 1]) / SECOND)[:, None])
        found = []
        for row, levels, slopes in zip(kept.tolist(), now.tolist(), per_second.tolist(), strict=True):
            fit = self.entity.stretches[self.stretch[row]].fit
            assert fit is not None
            counters = fit.summary.get("counters", ())
            values = {n: slopes[i] if n in counters else levels[i] for i, n in enumerate(features)}
            point = Point(
                time=to_datetime(int(times[row])),
                chi2=self.chi2[row],
                limit=fit.chi2_limit,
                anomaly=bool(self.anomaly[row]),
                incident=None,
                model=self.versions[id(fit)],
                values=values,
            )
            found.append(point)
        return found

    def around(self, incident: Incident) -> list[Point]:
        times = self.rows.times
        first = int(np.searchsorted(times, to_micros(incident.start)))
        end = int(np.searchsorted(times, to_micros(incident.end), "right")) if incident.end else len(times)
        margin = max(end - first, CONTEXT_ROWS)
        return self.points(max(first - margin, 0), end + margin, POINTS, charts.worth_plotting(incident))


def write_report(path: Path, title: str, replay: Replay) -> None:
    try:
        path.write_text(_html(title, replay), encoding="utf-8", errors="backslashreplace", newline="\n")
    except OSError as error:
        raise OddwatchError(f"cannot write {path}: {error.strerror}") from None


def _html(title: str, replay: Replay) -> str:
    oddest = sorted(replay.incidents, key=lambda incident: -(incident.chi2 or 0))
    explained = {incident.id for incident in oddest[:INCIDENTS]}
    whose = {incident_id: name for (name, _), incident_id in replay.incident_ids.items()}
    own: dict[str, list[Incident]] = {}  # the entity of the oddest incident comes first
    for incident in oddest:
        own.setdefault(whose[incident.id], []).append(incident)
    entities = {entity.name: entity for entity in replay.entities if entity.stretches}
    sections, details = [], {}
    for place, name in enumerate(dict.fromkeys([*own, *entities])):
        chosen = [incident for incident in own.get(name, []) if incident.id in explained]
        if place >= ENTITIES and not chosen:
            continue
        scored = _Scored(entities[name])
        if place < ENTITIES:
            sections.append(_section(scored, own.get(name, []), explained))
        for incident in chosen:
            details[incident.id] = charts.features(scored.around(incident), incident)
    style = assets.path("style.css").read_text("utf-8")
    scripts = [_inline(assets.path(name).read_text("utf-8")) for name in ("plotly.js", "charts.js")]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(assets.policy_hash, scripts))}; "
        f"style-src {assets.policy_hash(style)} {assets.EMPTY_SHEET}; img-src data:"
    )
    return render(
        "report.html",
        prefix=None,
        title=title,
        rows=sum(entity.stream.seen + entity.left_out_count for entity in replay.entities),
        entities=len(entities),
        incidents=replay.incidents,
        sections=sections,
        details=details,
        style=style,
        scripts=scripts,
        policy=policy,
    )


def _section(scored: _Scored, incidents: list[Incident], explained: set[int]) -> dict[str, Any]:
    def link(incident: Incident) -> str | None:
        return f"#incident-{incident.id}" if incident.id in explained else None

    points, fits = scored.points(0, len(scored.chi2), WHOLE_POINTS, []), scored.entity.fits
    summary = dict(fits[-1].summary) if fits else {}
    return {
        "entity": scored.entity.name,
        "scores": charts.scores(points, incidents, link) if points else None,
        "thinned": len(points) < np.count_nonzero(~np.isnan(scored.chi2)),
        "summary": summary,
        "plots": charts.model(summary),
    }


def _inline(script: str) -> str:
    """Escape the two texts that would break a script element. They occur only in the scripts' strings."""
    return script.replace("</script", "\\x3C/script").replace("<!--", "\\x3C!--")
