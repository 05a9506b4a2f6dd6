"""What Prometheus and a load balancer see."""

import re
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.shipped import ROOT, run
from tests.support.programs import need


def scrape(cluster):
    token = cluster.as_user("outsider").token
    response = cluster.http.get("/metrics", headers={"Authorization": f"Bearer {token}"})
    assert response.status_code == 200
    return response.text


def samples(cluster):
    """By the name that a query would use, such as `fairgate_jobs{state="pending"}`."""
    return {
        sample.name + "".join(f'{{{k}="{v}"}}' for k, v in sample.labels.items()): sample.value
        for family in text_string_to_metric_families(scrape(cluster))
        for sample in family.samples
    }


def test_metrics_need_a_token(cluster):
    assert cluster.http.get("/metrics").status_code == 401


def test_prometheus_finds_no_fault_in_the_metrics(cluster):
    run(need("promtool"), "check", "metrics", input=scrape(cluster))


def test_the_alerts_and_the_docs_name_metrics_that_exist(cluster):
    served = samples(cluster)
    alerts = (ROOT / "deploy/prometheus/alerts.yml").read_text()
    assert set(re.findall(r"fairgate_\w+(?:\{.*?\})?", alerts)) <= served.keys()
    documented = re.findall(r"fairgate_\w+", (ROOT / "docs/operations.md").read_text())
    assert set(documented) == {name.partition("{")[0] for name in served}


def test_metrics_follow_the_queue(cluster, owner):
    for _ in range(3):
        owner.submit(cpus_per_task=4, time_limit_s=600)
    cluster.advance(90)
    now = samples(cluster)
    assert now['fairgate_jobs{state="running"}'] == now["fairgate_attempts_total"] == 2
    assert now['fairgate_jobs{state="pending"}'] == 1
    assert now["fairgate_jobs_submitted_total"] == 3
    assert now["fairgate_oldest_pending_job_age_seconds"] == 90
    assert now['fairgate_partition_allocated_cpus{partition="cpu"}'] == 8
    assert now['fairgate_partition_waiting_jobs{partition="cpu"}'] == 1


def test_metrics_show_a_silent_agent(cluster, owner):
    cluster.mock.silent = True
    owner.submit(time_limit_s=600)
    cluster.schedule()
    cluster.listen(130)
    now = samples(cluster)
    assert now['fairgate_nodes{state="down"}'] == 4
    assert now["fairgate_oldest_starting_job_age_seconds"] == 130
    cluster.listen(200)
    assert samples(cluster)["fairgate_attempts_lost_total"] == 1


def test_a_stalled_scheduler_fails_health_and_not_readiness(cluster):
    assert cluster.http.get("/healthz").status_code == 200
    cluster.clock.now += timedelta(seconds=70)
    health = cluster.http.get("/healthz")
    assert (health.status_code, health.json()["detail"]) == (503, "The scheduler is not running.")
    assert cluster.http.get("/readyz").status_code == 200
    assert samples(cluster)["fairgate_scheduler_last_pass_age_seconds"] == 70


def test_a_lost_data_folder_fails_readiness_and_not_liveness(cluster):
    cluster.runtime.blobs.root.rmdir()
    assert cluster.http.get("/readyz").status_code == 503
    assert cluster.http.get("/livez").status_code == 200
