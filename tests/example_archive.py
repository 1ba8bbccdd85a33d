"""The simulated archive and parcels that the docs' recipes and pictures are made from."""

import numpy as np
import shapely
from scipy import ndimage

import hsiscale
from hsiscale.analysis.metrics import scores
from hsiscale.classes import ClassTable, CropClass
from hsiscale.store.archive import FlightRecord
from tests.farm import CENTRES, save_envi, save_npy, spectra
from tests.maps import EAST, NONE, NORTH, Season, save_result, save_shapes, utm

CROPS = {1: "Maize", 2: "Wheat", 3: "Soy", 19: "Grass", 11: "Bare soil"}
# Each parcel's corners in metres, its declared crop, and its crops in June, July and August.
PARCELS = {
    "Top field": ([(20, 20), (210, 30), (200, 150), (25, 140)], "Maize", (1, 1, 1)),
    "Mill": ([(220, 30), (400, 25), (390, 120), (212, 150)], "Wheat", (2, 2, 11)),
    "Long acre": ([(25, 150), (130, 156), (125, 300), (30, 290)], "Soy", (11, 3, 3)),
    "Church": ([(140, 158), (260, 152), (270, 300), (135, 300)], "Soy", (11, 1, 1)),
    "Brook": ([(270, 150), (392, 130), (440, 290), (280, 300)], "Wheat", (2, 2, 2)),
}
_LOOKS = {
    1: (62, 110, 48),
    2: (190, 170, 96),
    3: (86, 140, 70),
    19: (110, 140, 80),
    11: (140, 112, 88),
}
_SHAPES = [
    shapely.Polygon([(EAST + x, NORTH - y) for x, y in each[0]]) for each in PARCELS.values()
]


def _strip(month, transform, shape, random):
    x, y = transform @ tuple(np.indices(shape)[::-1] + 0.5)
    ids = np.full(shape, 19)
    for polygon, (*_, crops) in zip(_SHAPES, PARCELS.values(), strict=True):
        ids[shapely.contains_xy(polygon, x, y)] = crops[month]
    noise = ndimage.gaussian_filter(random.normal(size=shape), 4) * 14
    pond = np.hypot((x - EAST - 330) / 1.5, y - NORTH + 230) < 18
    looks = np.array([_LOOKS.get(i, (0, 0, 0)) for i in range(20)])[ids] + 6 * noise[..., None]
    looks[pond] = (50, 70, 85)
    ids[noise > 2.6] = 19
    ids[:3], ids[-3:] = NONE, NONE
    confidence = np.clip(0.97 - 0.1 * noise.clip(0) ** 2 - 0.5 * pond, 0.2, 1)
    layers = {"unfamiliar": pond, "confidence": confidence, "true_color": looks.astype(np.uint8)}
    return ids, layers


def make_example(folder):
    """Writes `archive`, `parcels.gpkg`, `august.zarr` and `cube.zarr`."""
    random, season = np.random.default_rng(0), Season(folder / "archive")
    classes = ClassTable(CropClass.of(*each) for each in CROPS.items())
    validation = {**scores(np.eye(5, dtype=int) * 900 + 12, classes), "split": "simulated ground"}
    facts = {
        "crops": CROPS,
        "model": {"recipe": "default", "validation": validation},
        "drift": {"review": False, "verdict": "Like the training flights."},
    }
    for month, day in enumerate(("2024-06-01", "2024-07-05", "2024-08-10")):
        for name, down in (("a", 0), ("b", 135)):
            transform = utm(0, down, 1, 3 * (month == 1))
            ids, layers = _strip(month, transform, (185, 420), random)
            season.add(f"north/{day}/{name}.hdr", day, ids, transform, **layers, **facts)
    ids, layers = _strip(2, utm(), (320, 420), random)
    save_result(folder / "august.zarr", ids, acquired="2024-08-10", **layers, **facts)
    error = "south/2024-08-10/a.bil is cut short, at 70 of 100 MB. Copy it again."
    season.archive.write(
        FlightRecord("south", "south/2024-08-10/a.hdr", "south", "failed", error=error)
    )
    declared = [each[1] for each in PARCELS.values()]
    save_shapes(folder / "parcels.gpkg", _SHAPES, name=list(PARCELS), crop=declared)
    kinds = np.searchsorted([1, 2, 11, 19], ids[3:-3:3, ::3]).clip(0, 3)
    values = (spectra(CENTRES)[kinds] * random.normal(1, 0.05, (*kinds.shape, 1))).astype(np.int16)
    (folder / "classes.csv").write_text("id,name\n1,Maize\n2,Wheat\n3,Bare soil\n4,Grass\n")
    source, labels = (
        save_envi(folder / "f.hdr", values, pixel=3),
        save_npy(folder / "l.npy", kinds + 1),
    )
    hsiscale.ingest(source, folder / "cube.zarr", labels=labels, classes=folder / "classes.csv")
    return folder
