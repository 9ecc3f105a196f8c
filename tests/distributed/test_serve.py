"""The live folder on a real S3 server, and the app on a real Ray cluster."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest
import yaml

import distrec
from distrec import DistrecError, storage
from distrec.progress import Progress
from distrec.runs.live import open_run
from distrec.settings.data import Reading
from distrec.workflows.promote import promote
from tests.distributed.conftest import free_port
from tests.serving.support import command, offered, serving, until
from tests.support import ROOT


@pytest.fixture(scope="module")
def other(tmp_path_factory, stars):
    return distrec.train(stars, tmp_path_factory.mktemp("other"), epochs=1, quiet=True)


@pytest.mark.slow
def test_a_server_follows_a_live_folder_on_s3(s3, stars_model, other):
    def shows(model):
        return offered(client.get("/recommend?user=5")) == model.recommend("5")["item"].tolist()

    staging, live = s3(), s3()
    command("promote", stars_model.run.folder, "--to", staging)
    command("promote", staging, "--to", live)
    storage.remove(storage.locate(staging))
    pd.testing.assert_frame_equal(distrec.load(live).recommend("5"), stars_model.recommend("5"))
    with serving(live) as client:
        assert (shows(stars_model), shows(other)) == (True, False)
        command("promote", other.run.folder, "--to", live)
        until(lambda: shows(other))
        command("promote", "--undo", "--to", live)
        until(lambda: shows(stars_model))


@pytest.mark.slow
def test_two_promotions_at_once_on_s3_leave_one(s3, stars_model, other):
    runs, live = [stars_model.run.folder, other.run.folder], s3()
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(promote, run, live, None, Reading(), Progress()) for run in runs]
    errors = [each.exception() for each in tries]
    assert all(isinstance(error, DistrecError | None) for error in errors)
    succeeded = [run.name for run, error in zip(runs, errors, strict=True) if not error]
    assert open_run(live).folder.name.rpartition("-")[0] in succeeded
    open_run(live).check_files()


@pytest.mark.ray
def test_the_manifests_application_on_ray_serve(environment, stars_model, other, tmp_path):
    from ray import serve
    from ray._common.utils import import_attr
    from ray.serve.schema import ServeDeploySchema

    from distrec.distributed.cluster import connected

    spec = yaml.safe_load((ROOT / "cluster/rayservice.yaml").read_text())["spec"]
    assert spec["rayClusterConfig"]["authOptions"] == {"mode": "token"}
    (config,) = ServeDeploySchema(**yaml.safe_load(spec["serveConfigV2"])).applications
    command("promote", stars_model.run.folder, "--to", tmp_path)
    application, port = (
        import_attr(config.import_path)(config.args | {"run": str(tmp_path)}),
        free_port(),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISTREC_API_KEY", "key")
        with (
            connected(),
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        ):
            serve.start(http_options={"host": "127.0.0.1", "port": port})
            try:
                serve.run(application)
                assert list(serve.status().applications["default"].deployments) == [
                    each.name for each in config.deployments
                ]
                assert client.get("/recommend?user=5").status_code == 401
                client.headers["Authorization"] = "Bearer key"
                basket = stars_model.recommend(history=["1", "2"])["item"].tolist()
                assert offered(client.post("/recommend", json={"history": [1, 2]})) == basket
                command("promote", other.run.folder, "--to", tmp_path)
                expected = other.recommend("5")["item"].tolist()
                until(lambda: offered(client.get("/recommend?user=5")) == expected)
            finally:
                serve.shutdown()
