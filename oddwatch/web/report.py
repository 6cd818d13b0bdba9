"""The charts of a scan or a backtest as one HTML file, which needs nothing else."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from oddwatch.engine.replay import Replay
from oddwatch.errors import OddwatchError
from oddwatch.records import Incident
from oddwatch.web import assets, charts
from oddwatch.web.render import render
from oddwatch.web.replayed import Replayed

ENTITIES = 20  # only this many entities and incidents get charts, the oddest first
INCIDENTS = 50
SCRIPTS = "plotly.js", "figures.js", "charts.js", "pointer.js"


def write_report(path: Path, title: str, *replays: Replay) -> None:
    """There is a replay for each monitor. No two of their incidents may share an id."""
    try:
        path.write_text(_html(title, replays), encoding="utf-8", errors="backslashreplace", newline="\n")
    except OSError as error:
        raise OddwatchError(f"cannot write {path}: {error.strerror}") from None


def _html(title: str, replays: Sequence[Replay]) -> str:
    incidents = sorted((each for one in replays for each in one.incidents), key=lambda each: each.id)
    oddest = sorted(incidents, key=lambda incident: -(incident.chi2 or 0))
    explained = {incident.id for incident in oddest[:INCIDENTS]}
    whose = {number: (one.monitor, name) for one in replays for (name, _), number in one.incident_ids.items()}
    own: dict[tuple[str, str], list[Incident]] = defaultdict(list)  # that of the oddest incident comes first
    for incident in oddest:
        own[whose[incident.id]].append(incident)
    entities = {(one.monitor, each.name): each for one in replays for each in one.entities if each.stretches}
    units = {one.monitor: one.unit for one in replays}
    sections, details = [], dict[int, charts.Chart]()
    for place, key in enumerate(dict.fromkeys([*own, *entities])):
        chosen = [incident for incident in own[key] if incident.id in explained]
        if place >= ENTITIES and not chosen:
            continue
        replayed = Replayed(entities[key], own[key], explained, units[key[0]])
        if place < ENTITIES:
            sections.append({"name": " ".join(key).strip(), **replayed.whole(), **replayed.last_model()})
        details |= {incident.id: replayed.around(incident) for incident in chosen}
    style = assets.path("style.css").read_text("utf-8")
    scripts = [_inline(assets.path(name).read_text("utf-8")) for name in SCRIPTS]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(assets.policy_hash, scripts))}; "
        f"style-src {assets.policy_hash(style)} {assets.EMPTY_SHEET}; img-src data:"
    )
    return render(
        "report.html",
        prefix=None,
        title=title,
        rows=sum(each.stream.seen + each.left_out_count for one in replays for each in one.entities),
        entities=len(entities),
        incidents=incidents,
        sections=sections,
        details=details,
        style=style,
        scripts=scripts,
        policy=policy,
    )


def _inline(script: str) -> str:
    """Escape the two texts that would break a script element. They occur only in the scripts' strings."""
    return script.replace("</script", "\\x3C/script").replace("<!--", "\\x3C!--")
