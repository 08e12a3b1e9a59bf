import gzip
import json

import pytest

from simulator.accuracy.validation.xla import check_module, validate_xla
from simulator.base.errors import InputError
from tests.shared import SHARED, manifest_rows, shared

WITH_TIMELINE = [
    each for each in manifest_rows(1500) if not each.values[0] or each.values[0].get("timeline")
]


@pytest.mark.parametrize("row", WITH_TIMELINE)
def test_costs_and_order_agree_with_real_xla(row):
    check = check_module(row, SHARED / "data/hlo")
    assert (check.extra["worst_collective_error"] or 0) < 0.001
    assert (check.extra["worst_matmul_error"] or 0) < 0.001
    assert abs(check.extra["fusion_sum_error"] or 0) < 0.05
    assert check.extra["same_position_share"] == 1
    assert abs(check.extra["lhs_step_error"]) < 0.01
    if check.group == "over 10 ms":
        assert abs(check.error) < 0.02


def test_a_timeline_that_differs_shows_in_the_table(tmp_path):
    folder = shared("data/hlo")
    rows = json.loads((folder / "manifest.json").read_text())["modules"]
    row = next(r for r in rows if (r["name"], r["variant"]) == ("tiny_all_to_all_2x8", "lhs_sol"))
    timeline = gzip.decompress((folder / row["timeline"]).read_bytes()).decode()
    (tmp_path / "t.json").write_text(timeline.replace("717.86925", "358.934625"))
    row |= {key: str(folder / row[key]) for key in ("before_lhs", "path")} | {"timeline": "t.json"}
    (tmp_path / "manifest.json").write_text(json.dumps({"modules": [row]}))
    validation = validate_xla(tmp_path / "manifest.json")
    assert validation.to_dict()["rows"][0]["measured"] == 1625.908
    assert validation.tables()[-1].rows[0][2:4] == ("100.00%", "0.00%")


@pytest.mark.parametrize("text", ["[]", '{"modules": []}', '{"modules": [{"timeline": "t"}]}'])
def test_another_kind_of_file_is_refused(tmp_path, text):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(InputError, match="manifest"):
        validate_xla(tmp_path / "manifest.json")
