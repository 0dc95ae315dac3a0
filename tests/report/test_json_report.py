import json

import jsonschema
import pytest

from tests.report.samples import BREAK, CLONE, MARKUP, result, result_with_everywhere, written
from tests.report.schema import valid


def test_the_report_follows_its_schema(tmp_path):
    results = [result("a", BREAK, CLONE), result("b", BREAK), result("c", overview=None, status="not-compiled")]
    report = valid(written(tmp_path, "report.json", results))
    assert report["schema_version"] == 1
    assert report["summary"]["causes"] == {"regression": 1, "change": 1, "improvement": 0}
    assert report["summary"]["results"]["failed"] == 2
    assert [cause["results"] for cause in report["causes"]] == [["a", "b"], ["a"]]
    first, _, last = report["results"]
    assert first["findings"][0]["place"]["file"] == "model/rope.py"
    assert "+%clone = %linear.clone()  # f32[4, 8]" in first["findings"][1]["diff"]["lines"]
    assert [row["recompile"] for row in first["trace"]["compiles"]] == [False, True]
    assert last["trace"] is None


@pytest.mark.parametrize("edit", [lambda found: found.pop("title"), lambda found: found.update(new=1)])
def test_the_schema_check_notices_a_changed_shape(tmp_path, edit):
    report = json.loads(written(tmp_path, "report.json", [result("a", BREAK)]))
    edit(report["results"][0]["findings"][0])
    with pytest.raises(jsonschema.ValidationError):
        valid(json.dumps(report))


def test_text_comes_back_exactly_from_a_file_that_is_safe_to_print(tmp_path):
    text = written(tmp_path, "report.json", [result_with_everywhere(MARKUP + "\x7f")])
    assert valid(text)["results"][0]["name"] == MARKUP + "\x7f"
    assert text.replace("\n", "").isprintable()
