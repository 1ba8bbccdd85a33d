"""Cubes whose right answers were worked out elsewhere: generated cases, and real files."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest
from pyproj import CRS

from tests.formats.cube_files import opened, pixels, refusal


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_generated_cases(shared, tmp_path, seed):
    tool = shared / "tools/make_inputs.py"
    subprocess.run([sys.executable, tool, tmp_path, "--seed", str(seed)], check=True)
    cases = json.loads((tmp_path / "expected.json").read_text())
    files = set(tmp_path.rglob("*"))
    assert len(cases) == 58
    for name, case in cases.items():
        path = tmp_path / case["open"]
        if case["expect"] == "refuse":
            assert any(word in refusal(path).lower() for word in case["cause"]), name
            continue
        scene = opened(path)
        values, grid, bands = pixels(scene), scene.grid, scene.bands
        assert list(values.shape) == case["shape"] == [*grid.shape, bands.count], name
        assert values.dtype == np.dtype(bands.dtype), name
        assert hashlib.sha256(values.astype("<f8").tobytes()).hexdigest() == case["sha256"], name
        assert bands.wavelengths_nm == pytest.approx(case["wavelengths_nm"], abs=1e-6), name
        assert (grid.crs_wkt and CRS(grid.crs_wkt).to_epsg()) == case["crs_epsg"], name
        transform = grid.transform and grid.transform[:6]
        assert transform == pytest.approx(case["transform"], abs=1e-9), name
        assert bands.to_json()["nodata"] == case["nodata"], name
    assert set(tmp_path.rglob("*")) == files
