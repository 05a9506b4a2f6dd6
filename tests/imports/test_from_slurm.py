import tomllib

import pytest

from app.site.from_slurm.building import build
from tests.pages.visitors import Visitor, error_at, words
from tests.support.public_data import public_file

CONF = """
ClusterName=hpc   # a comment
PriorityType=priority/multifactor
PriorityDecayHalfLife= 3-0
PriorityWeightFairShare=100000
PriorityWeightAge=1000
PriorityFlags=NO_FAIR_TREE,MAX_TRES_GRES
Licenses=matlab:10,ansys
DefMemPerCPU=2000
NodeName=DEFAULT Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=128000
NodeName=n[01-04] Features=AVX2,ib
nodename=gpu[1-2] cpus=16 \\
    Gres=gpu:a100:4(S:0-1),mps:400
NodeSet=fabric Feature=ib
PartitionName=DEFAULT MaxTime=2-00:00:00 State=UP
PartitionName=batch Nodes=fabric Default=YES DefaultTime=30
PartitionName=accel Nodes=gpu[1-2] MaxTime=INFINITE AllowAccounts=bio AllowGroups=x \\
    TRESBillingWeights="CPU=1.0,Mem=0.25G,GRES/gpu=20"
"""
DUMP = """
# Account - 'cs':MaxJobs=4
Cluster - 'hpc':Fairshare=1:QOS='normal'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'science':Description='science: it's #1':Fairshare=60:GrpTRES=cpu=64,gres/gpu:a100=4
Parent - 'science'
Account - 'bio':Fairshare=2:MaxJobs=5
Parent - 'bio'
User - 'ada':DefaultAccount='bio':Coordinator='science':Fairshare=2147483647:MaxSubmitJobs=9
User - 'owner':DefaultAccount='bio':AdminLevel='Administrator'
"""


def test_a_site_file_is_made_of_slurms_files_however_they_were_saved():
    built = build(CONF + DUMP, {}, mock=False)
    site = tomllib.loads(built.file.text)
    assert (built.entries, built.rejected, site["site"]) == (12, [], {"name": "hpc"})
    assert site["nodes"] == [
        {"names": "n[01-04]", "cpus": 32, "memory": "125G", "features": ["avx2", "ib"]},
        {"names": "gpu[1-2]", "cpus": 16, "memory": "125G", "gpus": 4, "gpu_type": "a100"},
    ]
    batch, accel = built.file.document.partitions
    assert (batch.nodes, batch.default, batch.max_time) == ("n[01-04]", True, 2 * 86400)
    assert (batch.default_time, batch.default_memory_per_cpu, accel.max_time) == (1800, 2000, None)
    assert site["accounts"] == [
        {"name": "science", "shares": 60, "description": "science: it's #1", "pis": ["ada"]},
        {"name": "bio", "parent": "science", "shares": 2, "members": ["ada", "owner"]},
    ]
    policy = site["policy"]
    assert policy["fairshare"] == {"algorithm": "classic", "half_life_s": 259200, "dampening": 1}
    assert (policy["priority"]["fairshare"], policy["priority"]["age"]) == (100_000, 1000)
    assert policy["licenses"] == {"matlab": {"count": 10}, "ansys": {"count": 1}}
    weights = {"cpu": 1, "memory_gb": 0.25, "gpu": 20}
    assert policy["partitions"] == {"accel": {"allow_accounts": ["bio"], "weights": weights}}
    assert policy["limits"] == [
        {"account": "science", "cpus": 64, "gpus": 4},
        {"each": "user", "account": "bio", "running_jobs": 5},
        {"user": "ada", "account": "bio", "queued_jobs": 9},
    ]
    assert "AllowGroups is not carried over: accel." in built.notes
    assert any(each.startswith("MAX_TRES is not carried over") for each in built.notes)

    pasted = (DUMP + CONF).replace("\n", " \r\n").replace('"CPU', "“CPU").replace('20"', "20”")
    assert build("\ufeff" + pasted, {}, mock=False).file.text == built.file.text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("NodeName=x CPUs=many", "CPUs"),
        ("NodeName=n[04-05]", "Node n04 is on an earlier line too"),
        ("NodeName=x[1-", "x[1-"),
        ("PartitionName=p Nodes=ghost", '"ghost"'),
        ("PartitionName=p MaxTime=soon", "not a length of time"),
        ("PartitionName=p/q", "will not do"),
        ("Include /etc/slurm/nodes.conf", "no Include is followed"),
        ("what is this", "not a setting"),
    ],
)
def test_a_bad_line_is_named_and_costs_that_line_alone(line, cause):
    built = build(f"{CONF}{line}", {}, mock=False)
    ((number, found),) = built.rejected
    assert (number, cause in found, built.entries) == (CONF.count("\n") + 1, True, 8), found


def test_on_a_live_site_it_keeps_what_slurm_has_no_word_for_and_can_be_repeated(cluster, admin):
    admin.patch("/users/owner", email="owner@example.org")
    text = f"{CONF}{DUMP}NodeName=c1 CPUs=6 RealMemory=8192"
    preview = admin.post("/imports/slurm", file=text, mock=True, dry_run=True)
    assert (preview["imported"], len(admin.items("/nodes"))) == (13, 5)

    assert admin.post("/imports/slurm", file=text, mock=True)["imported"] == 13
    node, user = admin.get("/nodes/c1"), admin.get("/users/owner")
    assert (node["cpus"], node["image"]) == (6, "Rocky 9")
    assert (user["email"], user["role"]) == ("owner@example.org", "researcher")
    assert admin.get("/policy")["policy"]["weights"]["gpu_types"] == {"a100": 100}
    job = cluster.as_user("ada").submit(partition="accel", gpus=1, time_limit_s=60)
    cluster.settle()
    assert admin.job(job)["node_names"] == ["gpu1"]

    again = admin.post("/imports/slurm", file=text, mock=True)
    assert (again["imported"], again["unchanged"], again["differences"]) == (0, 13, [])


def test_the_page_gathers_several_files_and_shows_the_changes_first(cluster, admin):
    page = Visitor(cluster, "admin")
    assert "not slurm.conf" in error_at(page.post("/imports/slurm", text="hello"), "text")
    shown = page.post("/imports/slurm", {"file": ("dump", DUMP.encode("utf-16"))}, text=CONF)
    assert "would add or change 12" in words(shown)
    page.post("/imports/slurm", text=CONF + DUMP, action="import")
    assert admin.get("/accounts/bio")["parent"] == "science"


def test_the_public_samples_make_a_site_that_runs_jobs(make_cluster):
    names = ("slurm-conf/nstda.conf", "slurm-oracle/outputs/sacctmgr-dump.cfg")
    built = build("\n".join(public_file(name).read_text() for name in names), {}, mock=True)
    cluster = make_cluster(built.file.text)
    admin = cluster.as_user("admin")
    assert (built.rejected, len(admin.items("/nodes"))) == ([], 10)
    job = cluster.as_user("daemon").submit()
    assert (job["partition"], job["account"], job["time_limit_s"]) == ("debug", "physics", 1800)


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("gpu:a100:4,gpumem:no_consume:40G", 4),
        ("gpu_mem:11000,gpu:2", 2),
        ("gpu:tesla:no_consume:2", 2),
        ("gpu", 1),
    ],
)
def test_only_the_resource_named_gpu_counts_as_gpus(gres, gpus):
    (nodes,) = build(f"NodeName=n CPUs=4 Gres={gres}", {}, mock=False).file.document.nodes
    assert nodes.gpus == gpus


def test_a_ban_on_gpus_is_kept_and_limits_that_are_lost_are_named():
    dump = """
    NodeName=later[1-9] CPUs=4 RealMemory=1000 State=FUTURE
    Cluster - 'hpc':MaxJobs=100
    QOS - 'high':Priority=1000:MaxTRESPerJob=cpu=16
    Account - 'class':GrpTRES=cpu=-1,gres/gpu=0,node=4
    """
    built = build(dump, {}, mock=False)
    assert tomllib.loads(built.file.text)["policy"]["limits"] == [{"account": "class", "gpus": 0}]
    assert built.notes == [
        "MaxJobs is not carried over: hpc.",
        "Anyone may use these QOS until you give each its allow_accounts: high.",
        "MaxTRESPerJob is not carried over: high.",
        "Limits on node are not carried over: class.",
        "Nodes that Slurm has as down or future count as capacity here: later[1-9].",
    ]
