"""The deployment files are valid, agree with each other, and hold commands that run."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import time
import tomllib

import jsonschema
import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement

import hsiscale
from tests.conftest import REPOSITORY, unavailable
from tests.farm import save_envi
from tests.nights import Nights
from tests.ray_head import RAY, ray_head
from tests.s3_server import upload

DEPLOY = REPOSITORY / "deploy"
CLUSTER = yaml.safe_load((REPOSITORY / "cluster.yaml").read_text())
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
MANIFESTS = {
    each["kind"]: each
    for file in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for each in yaml.safe_load_all(file.read_text())
}
SUBMITTER = MANIFESTS["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]
SERVICE = DEPLOY / "systemd/hsiscale-nightly.service"


def test_ray_accepts_cluster_yaml_and_fills_in_no_unsafe_default():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(json.loads(json.dumps(CLUSTER)))
    validate_config(config)
    assert not re.search(r"0\.0\.0\.0|pip install", json.dumps(config))
    assert config["provider"]["use_internal_ips"] and not config["provider"]["cache_stopped_nodes"]
    head, t4 = (config["available_node_types"][name] for name in ("head", "t4"))
    assert len(config["available_node_types"]) == 2 and "GPU" not in head["resources"]
    assert (t4["min_workers"], t4["node_config"]["InstanceType"][:5]) == (0, "g4dn.")
    assert t4["max_workers"] == config["max_workers"]
    assert f"--env HSISCALE_MAX_GPUS={t4['max_workers']}" in config["docker"]["run_options"]
    for node in (head["node_config"], t4["node_config"]):
        (card,) = node["NetworkInterfaces"]
        assert card["Groups"] and card["AssociatePublicIpAddress"] is False
        assert node["IamInstanceProfile"] and node["ImageId"]


def test_the_node_settings_are_ones_that_ec2_takes():
    """Ray passes them on unchecked. botocore's description of the API is read from disk."""
    from botocore.loaders import Loader
    from botocore.model import ServiceModel
    from botocore.validate import validate_parameters

    api = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    request = api.operation_model("RunInstances").input_shape
    for node in CLUSTER["available_node_types"].values():
        validate_parameters({**node["node_config"], "MinCount": 1, "MaxCount": 1}, request)
        assert node["node_config"]["InstanceType"] in request.members["InstanceType"].enum


def without_unknown_keys(schema):
    if not isinstance(schema, dict):
        return schema
    closed = {key: without_unknown_keys(value) for key, value in schema.items()}
    is_object = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False, **closed} if is_object else closed


@pytest.mark.parametrize("kind", MANIFESTS)
def test_each_manifest_fits_its_schema_and_a_misspelt_key_would_not(kind, shared):
    def validate(manifest):
        if not kind.startswith("Ray"):
            return kubernetes_validate.validate(manifest, "1.33", strict=True)
        file = shared / f"data/kuberay/ray.io_{kind.lower()}s.yaml"
        versions = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]["versions"]
        (schema,) = (each["schema"]["openAPIV3Schema"] for each in versions if each["name"] == "v1")
        return jsonschema.Draft4Validator(without_unknown_keys(schema)).validate(manifest)

    validate(MANIFESTS[kind])
    misspelt = re.sub(r'"(image|data|ports|entrypoint)":', r'"\1z":', json.dumps(MANIFESTS[kind]))
    with pytest.raises(jsonschema.ValidationError):
        validate(json.loads(misspelt))


def test_the_manifests_and_the_image_agree():
    name, ray = (MANIFESTS["RayCluster"][key] for key in ("metadata", "spec"))
    (group,), head = ray["workerGroupSpecs"], ray["headGroupSpec"]["template"]["spec"]
    pods = head, group["template"]["spec"], SUBMITTER["spec"]
    assert {pod["containers"][0]["image"] for pod in pods} == {CLUSTER["docker"]["image"]}
    assert (group["minReplicas"], ray["authOptions"]["mode"]) == (0, "token")
    stated = {"name": "HSISCALE_MAX_GPUS", "value": str(group["maxReplicas"])}
    assert stated in head["containers"][0]["env"]
    assert head["volumes"][0]["configMap"]["name"] == MANIFESTS["ConfigMap"]["metadata"]["name"]
    assert f"//{name['name']}-head-svc:8265" in json.dumps(SUBMITTER)
    clients = MANIFESTS["NetworkPolicy"]["spec"]["ingress"][1]["from"]
    assert {"podSelector": {"matchLabels": SUBMITTER["metadata"]["labels"]}} in clients
    pins = dict(re.findall(r"(\w+)(?:\[.*?\])?==([\d.]+)", DOCKERFILE))
    assert pins["ray"] == ray["rayVersion"]
    assert f"torch=={pins['torch']}" in (REPOSITORY / "Makefile").read_text()
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    allowed = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert all(version in allowed[package] for package, version in pins.items())


@pytest.mark.slow
def test_what_the_dockerfile_copies_installs_and_runs(tmp_path):
    app, site = tmp_path / "app", tmp_path / "site"
    app.mkdir()
    admitted = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for line in re.findall(r"^COPY (.*)", DOCKERFILE, re.MULTILINE):
        *sources, target = line.split()
        assert all(f"!{each}" in admitted for each in sources)
        subprocess.run(["cp", "-r", *sources, app / target], cwd=REPOSITORY, check=True)
    install = re.search(r"^RUN (pip install .* \.)$", DOCKERFILE, re.MULTILINE)[1].split()
    offline = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site
    subprocess.run([sys.executable, "-m", *install, *offline], cwd=app, check=True)
    command = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    environment = {"PATH": str(site / "bin"), "PYTHONPATH": str(site)}
    assert b"nightly" in subprocess.check_output(command, cwd=tmp_path, env=environment)
    pages = {each.name for each in REPOSITORY.glob("hsiscale/**/*.html")}
    assert pages == {each.name for each in site.rglob("*.html")} != set()


def installed_here(text, config_folder):
    places = {"/opt/hsiscale/.venv/bin": RAY.parent, "/app": REPOSITORY}
    for place, here in {**places, "/etc/hsiscale": config_folder}.items():
        text = text.replace(f"{place}/", f"{here}/")
    return text


def test_systemd_accepts_the_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        unavailable("needs systemd-analyze")
    for unit in SERVICE.parent.iterdir():
        (tmp_path / unit.name).write_text(installed_here(unit.read_text(), tmp_path))
    command = ["systemd-analyze", "verify", *tmp_path.iterdir()]
    ran = subprocess.run(command, capture_output=True, text=True)
    # An unknown key is only a warning.
    assert (ran.returncode, "hsiscale" in ran.stderr) == (0, False), ran.stderr


@pytest.mark.slow
def test_the_services_command_maps_a_flight(farm, tmp_path):
    nights = Nights(tmp_path, farm.model)
    nights.land("north/a")
    nights.config.rename(tmp_path / "nightly.yaml")
    command = re.search(r"^ExecStart=(.*)", SERVICE.read_text(), re.MULTILINE)[1]
    subprocess.run(shlex.split(installed_here(command, tmp_path)), cwd="/", env={}, check=True)
    assert list(nights.states().values()) == ["done"]


@pytest.mark.slow
def test_the_kubernetes_jobs_run_on_a_real_head_and_a_stopped_one_fails(farm, s3, tmp_path):
    def on_cpu_here(text):
        return installed_here(text, tmp_path).replace("s3://CHANGE-ME", s3).replace("cuda", "cpu")

    upload(farm.cube, f"{s3}/cubes/a.zarr")
    upload(save_envi(tmp_path / "in/a.hdr", farm.values).parent, f"{s3}/inbox/north")
    config = on_cpu_here(MANIFESTS["ConfigMap"]["data"]["nightly.yaml"])
    (tmp_path / "nightly.yaml").write_text(f"{config}settle_seconds: 0\n")
    cron = [on_cpu_here(each) for each in SUBMITTER["spec"]["containers"][0]["command"]]
    with ray_head(tmp_path) as submit:
        training = on_cpu_here(MANIFESTS["RayJob"]["spec"]["entrypoint"]).split()
        ran = submit("--", *training, "--set", "steps=4")
        assert ran.returncode == 0, ran.stdout + ran.stderr
        subprocess.run(cron, env={**submit.environment, "HOSTNAME": "pod-1"}, check=True)
        assert [row["state"] for row in hsiscale.status(f"{s3}/archive")] == ["done"]
        cron[-1] = re.sub("python .*", f"bash -c 'touch {tmp_path}/began; sleep 99'", cron[-1])
        with subprocess.Popen(cron, env={**submit.environment, "HOSTNAME": "pod-2"}) as pod:
            while not (tmp_path / "began").exists():
                assert pod.poll() is None
                time.sleep(0.1)
            subprocess.run([RAY, "job", "stop", "pod-2"], env=submit.environment, check=True)
        assert pod.returncode == 1
