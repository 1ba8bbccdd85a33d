"""The config, the dates in paths, and the webhook."""

import base64
import http.server
import json
import threading
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hsiscale
from hsiscale.location import Location
from hsiscale.workflows.nightly import webhook
from hsiscale.workflows.nightly.dates import date_in_path
from hsiscale.workflows.nightly.settings import read_settings
from tests.conftest import REPOSITORY
from tests.farm import files_in
from tests.nights import Nights, worker_in_this_process

BASE = "inbox: in\nmodel: m\narchive: out\n"
TODAY = date(2026, 1, 1)
SECRET = "k7Qz2secret"


def settings_of(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
    return read_settings(Location.of(tmp_path / "c.yaml"))


def test_paths_are_relative_to_the_config_and_names_stay_as_typed(tmp_path):
    text = (
        "\ufeffinbox: 2024_06\r\nmodel: ../m\r\narchive: s3://b/a/\r\nparcels: p.gpkg\r\n"
        "settle-seconds: 1e3\r\nkeep_cubes: Yes\r\n"
        "sites:\r\n  007: {model: /m2}\r\n  NO: {parcels: }\r\n  bare:\r\n"
    )
    settings = settings_of(tmp_path, text)
    assert (settings.inbox.path, settings.archive.url) == (tmp_path / "2024_06", "s3://b/a")
    assert (settings.usual.model.path, settings.settle_seconds) == (tmp_path.parent / "m", 1000)
    one, other = settings.of_site("007"), settings.of_site("NO")
    assert (one.model.name, one.parcels.name, one.keep_cubes) == ("m2", "p.gpkg", True)
    assert (other.model.name, other.parcels) == ("m", None)
    assert settings.of_site("bare") == settings.of_site("unlisted") == settings.usual


def test_the_jobs_config_is_valid():
    settings = read_settings(Location.of(REPOSITORY / "jobs/nightly.yaml"))
    assert settings.usual.model.path == REPOSITORY / "runs/model"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BASE + "setle_seconds: 5", "Did you mean settle_seconds"),
        (BASE + "sites: {a: {parcel: p}}", "site a.*Did you mean parcels"),
        (BASE + "sites: {a: {model: }}", "one value for model"),
        (BASE + "sites:\n\ta:", "line 5.*has a tab"),
        (BASE.replace(" ", "\xa0", 1), "no-break spaces"),
        (BASE + r'parcels: "C:\Users\p.gpkg"', "backslash within double quotes"),
        (BASE + "sites: [a]", "under sites"),
        ("inbox: in\nmodel: m", "lacks the key 'archive'"),
        (BASE + "settle_seconds: -1", "from 0 to"),
        (BASE + "settle_seconds: 5 min", "Give a number"),
        (BASE + "settle_seconds: nan", "Give a number"),
        (BASE + "workers: 1.5", "whole number"),
        (BASE + "keep_cubes: maybe", "true or false"),
        (BASE + "device: gpu", "cpu"),
        (BASE + "parcels: [a, b]", "one value"),
        (BASE + f"parcels: s3://key:{SECRET}@b/p", "no keys"),
        (BASE + f"webhook: file:///{SECRET}", "not a URL"),
        (BASE + f"webhook: https://host:{SECRET}/", "not a URL"),
        (BASE + f"webhook:https://host/{SECRET}: x", "unknown key"),
        (BASE + f"webhook https://host/{SECRET}\ntile: 1", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(tmp_path, text, words):
    with pytest.raises(hsiscale.InputError, match=words) as raised:
        settings_of(tmp_path, text)
    assert SECRET not in str(raised.value)


@pytest.fixture
def night(farm, tmp_path):
    with worker_in_this_process():
        yield Nights(tmp_path, farm.model)


@pytest.mark.parametrize(
    ("keys", "options", "words"),
    [
        ({"archive": "inbox/maps"}, [], "lies inside"),
        ({"archive": "documents"}, [], "not an hsiscale archive"),
        ({"model": "nowhere"}, [], "does not exist"),
        ({"parcels": "nowhere.gpkg"}, [], "does not exist"),
        ({"sites": {"Northfield": None}}, [], "Did you mean northfield"),
        ({"sites": {"nortfield": None}}, [], "Did you mean northfield"),
        ({}, ["--site", "northfield"], "Add --redo"),
        ({}, ["--redo", "--site", "south"], "has the site 'south'"),
        ({}, ["--redo", "--from", "June"], "Give a date"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(night, cli, keys, options, words):
    night.land("northfield/a")
    (night.folder / "documents").mkdir()
    (night.folder / "documents/report.html").write_text("mine")
    night.set(**keys)
    before = files_in(night.folder)
    ran = cli("nightly", night.config, *options)
    assert (ran.status, words in ran.err) == (2, True), ran.err
    assert files_in(night.folder) == before


def test_a_site_that_has_not_been_flown_yet_is_no_mistake(night):
    night.land("farm_a/x")
    night.land("plot1/x")
    night.set(sites={"farm_b": None, "plot12": None})
    assert len(hsiscale.nightly(night.config, dry_run=True)["plan"]) == 2


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("n/100030_site_2019_06_30_10_15_22/raw_0", "2019-06-30T10:15:22"),
        ("n/20240630T101500_a.bil", "2024-06-30T10:15:00"),
        ("n/2024/06/30/a.bil", "2024-06-30"),
        ("since_2020-01-01/2024-06-30/a.bil", "2024-06-30"),
        ("n/2024-06-30_99_99_99/a", "2024-06-30"),
        ("n/01.02.2024/a", "2024-02-01"),
        ("n/06-30-2024/a", "2024-06-30"),
        ("n/01-02-2024/a", None),
        ("n/raw_20241399", None),
        ("n/raw_120240630", None),
        ("n/raw_20990101", None),
    ],
)
def test_dates_in_paths(path, expected):
    assert date_in_path(path, TODAY) == expected


@given(st.dates(date(2000, 1, 1), TODAY), st.sampled_from(["", *"-_./ "]))
def test_any_day_is_read_back_from_a_path(day, gap):
    assert date_in_path(f"plot_7/{day:%Y{gap}%m{gap}%d}/raw_2000", TODAY) == day.isoformat()


@pytest.fixture
def hook(monkeypatch):
    """A server that notes what is posted, and answers with its `statuses` in turn."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.path, self.headers["Authorization"], body))
            self.send_response_only(server.statuses.pop(0), f"about {self.path}")
            self.send_header("Location", self.path)
            self.end_headers()

    monkeypatch.setattr(webhook, "_PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses = [], [200]
        server.url = f"http://me:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("statuses", [[200], [503, 200], [404], [302], [500] * 3])
def test_the_webhook_gets_the_summary_and_its_url_goes_nowhere(night, hook, cli, statuses):
    hook.statuses = list(statuses)
    night.land("n/<!channel>").unlink()
    night.set(webhook=hook.url)
    ran = cli("nightly", night.config)
    assert (ran.status, len(hook.posts)) == (1, len(statuses))
    path, password, summary = hook.posts[-1]
    assert (path, base64.b64decode(password[6:]).decode()) == (f"/{SECRET}", f"me:{SECRET}")
    assert summary["failed"][0]["flight"] == "n/<!channel>.hdr"
    assert "Failed: n/&lt;!channel&gt;" in summary["text"]
    assert ("did not take the summary" in ran.err) == (statuses[-1] != 200)
    everything = ran.out + ran.err + repr(files_in(night.archive)) + repr(summary)
    assert SECRET not in everything and str(hook.server_port) not in ran.err


def test_the_webhook_hears_of_a_night_that_could_not_start(night, hook, cli, monkeypatch):
    monkeypatch.setenv("HSISCALE_WEBHOOK", hook.url)
    night.inbox.rmdir()
    assert cli("nightly", night.config).status == 2
    assert "Mount it" in hook.posts[0][2]["text"]
