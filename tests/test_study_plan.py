import pytest

from hsiscale.errors import InputError
from hsiscale.training.recipes import RECIPES
from hsiscale.workflows.study_plan import plan_rows


def planned(recipes=None, sweep=None, repeats=3, bands=200, settings=None):
    return {row.label: row for row in plan_rows(recipes, sweep, repeats, settings or {}, bands)}


def swept(rows):
    return sorted(row.recipe["components"] for row in rows.values() if row.swept)


def test_the_whole_study_is_every_recipe_both_baselines_and_the_sweep():
    rows = planned()
    assert [name for name in rows if rows[name].compared] == [*RECIPES, "svm", "random-forest"]
    assert swept(rows) == [3, 5, 10, 20]
    assert len(rows) == len(RECIPES) + 2 + 3  # k = 3 is pca-fusion's own row
    assert {row.repeats for row in rows.values()} == {3}


def test_the_sweep_is_left_out_with_named_recipes_and_stops_at_the_bands():
    assert list(planned(["svm,pca-fusion", "svm"])) == ["svm", "pca-fusion"]
    assert swept(planned("pca-fusion")) == swept(planned(sweep="none")) == []
    assert swept(planned("svm", sweep=[8, 2])) == [2, 8]
    assert swept(planned(bands=12)) == [3, 5, 10]


def test_a_setting_applies_where_it_exists_and_a_recipes_own_comes_first():
    settings = {"spectral.epochs": "7", "epochs": 9, "steps": 5, "components": 4}
    rows = planned(settings=settings | {"hsi-transunet.repeats": 1, "sweep.repeats": 2})
    assert rows["default"].recipe["steps"] == 5
    assert rows["spectral"].recipe["epochs"] == 7
    assert rows["hsi-transunet"].recipe["epochs"] == rows["pca-fusion-k3"].recipe["epochs"] == 9
    assert rows["spatial-lsp"].recipe["components"] == rows["pca-fusion"].recipe["components"] == 4
    assert swept(rows) == [3, 5, 10, 20]
    repeats = [rows[name].repeats for name in ("hsi-transunet", "pca-fusion-k5", "pca-fusion")]
    assert repeats == [1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"recipes": "pca_fusion"}, "Did you mean pca-fusion"),
        ({"recipes": ""}, "names none"),
        ({"repeats": 0}, "--repeats"),
        ({"sweep": "3,300"}, "from 1 to 200"),
        ({"settings": {"epoch": 3}}, "Did you mean epochs"),
        ({"settings": {"epochs": 0}}, "whole number"),
        ({"settings": {"spectrl.epochs": 3}}, "Did you mean spectral"),
        ({"settings": {"spectral.components": 3}}, "spectral has no setting"),
    ],
)
def test_mistakes_are_refused_with_the_cure(arguments, words):
    with pytest.raises(InputError, match=words):
        planned(**arguments)
