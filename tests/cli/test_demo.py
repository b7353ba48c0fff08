import re


def test_demo_prints_error_and_time_for_both_tables(cli):
    result = cli("demo --rows 5000")
    assert result.status == 0
    assert "compile time" in result.out
    assert result.out.count("fit time") == 2 * result.out.count("Gradient boosting") == 4
    errors = list(map(float, re.findall(r"test error: ([\d.]+)%", result.out)))
    assert max(errors[:2]) < 8
    assert max(errors[2:]) < 40
