from experiments.examples import blending


def test_the_example_reports_each_member_and_each_blend(capsys):
    blending.main(["--members", "5"])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    scores = {row[0]: float(row[-1]) for row in rows}
    assert list(scores) == ["net", "forest", "AdaBoost", "linear blend", "stack"]
    assert min(scores["linear blend"], scores["stack"]) > max(scores["forest"], scores["AdaBoost"]) > 70
