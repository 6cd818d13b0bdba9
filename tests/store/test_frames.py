"""Each list of records gives pandas a frame with named columns."""

import pandas as pd

from oddwatch import History
from tests.past import minute, usual_past


def test_every_list_gives_named_columns_of_plain_values(project):
    usual_past(project)
    with History(project.config) as history:
        history.real(1, "slow disk")
        status, incident = history.status(), history.incident(1)
        lists = [
            *(history.incidents(), history.similar(3), history.models(), history.feedback()),
            *(status.monitors, status.monitors[0].entities, incident.blame),
            history.timeline("pump", features=["cpu"]).points,
        ]
        for records in map(list, lists):
            frame, dumped = pd.DataFrame(records), pd.DataFrame(one.model_dump() for one in records)
            pd.testing.assert_frame_equal(
                frame.drop(columns="blame", errors="ignore"),
                dumped.drop(columns="blame", errors="ignore"),
                check_like=True,
            )
        assert "chi2" in pd.DataFrame(history.verdicts())
        frame = pd.DataFrame(history.incidents()).set_index("id")
    assert (frame.start[1], frame.features[1], frame.label[1]) == (minute(50), ["latency"], "slow disk")
    assert frame.start.dt.year.eq(2024).all()
    assert frame.blame[1] == incident.blame
    # A record is still one value, and gives its own fields.
    assert pd.Series([incident, incident]).shape == (2,)
    assert dict(incident)["blame"] == incident.blame
