from pathlib import Path


def test_standards_study_reports_preset_and_blind_rows(advshield):
    (row,) = advshield("evaluate", "standards", "--preset", "tetra", "--method", "feedforward")[
        "rows"
    ]
    assert row["settings"] == {"profile": "tetra"}
    for result in (row["stated"], row["default"]):
        assert 1 < result["measured_loss_db"] <= 3.3
        assert result["out_of_band_growth_db"] <= 1
        assert list(result["relative_accuracy"]) == ["resnet18", "cldnn", "transformer"]
    lines = Path("standards-study/standards.md").read_text().splitlines()
    assert [line.split("|")[2].strip() for line in lines[2:]] == ["tetra", "none"]
