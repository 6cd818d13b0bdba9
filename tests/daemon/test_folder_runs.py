"""A folder of files through the real commands."""

from oddwatch.cli.service_needs import find_needs
from tests.project import VERDICTS, Project, assert_same_verdicts, fleet
from tests.servers import wait_for

# Small batches, so that kills land in the middle of files.
SMALL_BATCHES = "from oddwatch.plugins.sources.file import folder\nfolder.BATCH_ROWS = 20\n"


def test_killed_runs_over_a_changing_folder_end_as_one_run_over_one_file(project, tmp_path_factory):
    frame, whole = fleet(1_500, {"a": [500], "b": [1_200]}), Project(tmp_path_factory.mktemp("whole"))
    whole.append(frame)
    whole.watch_file('by = ["host"]')
    whole.run_once()
    (folder := project.folder / "exports").mkdir()
    for host, own in frame.groupby("host"):
        for start in range(0, len(own), 300):  # each export repeats the end of the one before it
            own.iloc[max(start - 50, 0) : start + 300].to_csv(folder / f"{host}{start}.csv")
    project.plugin("small.py", SMALL_BATCHES)
    project.configure('[monitors.pump]\nsource = { type = "file", path = "exports" }\nby = ["host"]\n')
    stored = []
    for rows in 200, 1_300:
        with project.process("--once") as run:
            wait_for(lambda: project.count("rows") >= rows or run.poll() is not None)  # noqa: B023
            run.kill()
        stored.append(project.count("rows"))
        for path in list(folder.iterdir()):
            path.rename(path.with_name(f"x{path.name}"))
    project.run("run", "--once")
    assert 0 < stored[0] < len(frame)
    assert_same_verdicts(project.sql(VERDICTS), whole.sql(VERDICTS))
    assert project.count("bad_rows") == 0


def test_a_service_may_read_the_folder_above_a_glob_and_no_more(tmp_path):
    (site := tmp_path.resolve() / "site [1]").mkdir()
    (config := site / "oddwatch.toml").write_text(
        'monitors.a.source = { type = "file", path = "in/*/*.csv" }'
    )
    assert set(find_needs(config).reads) == {config, site / "in"}
