from collections import Counter
from unittest.mock import ANY

from app.site import demo
from tests.services.scenes import adopt
from tests.services.tables import contents
from tests.support.cluster import SITE

EXAMPLE = """\
[site]
name = "Example"
timezone = "America/New_York"
currency = "USD"

[[nodes]]
names = "qg[01-16]"
cpus = 4
memory = "8G"
gpus = 0                    # with gpu_type = "a100"
os = ["linux", "windows"]   # what it can boot; it starts in the first
reboot_time = "00:05:00"
mock = true                 # or local = true: this machine, running real processes

[[partitions]]
name = "queensgate"
nodes = "qg[01-16]"
default = true
max_time = "7-00:00:00"     # absent: no limit; also default_time
default_memory_per_cpu = "2G"  # absent: the node's memory divided by its CPUs
overcommit_for_gpus = false
manager = "fairgate"        # or "slurm": its nodes and limits then come from Slurm

[[accounts]]
name = "cfd"
shares = 100
members = ["admin"]

[[storage_tiers]]
name = "vast"
price_per_tb_month = "5.00" # 1 TB = 10^12 bytes
charge = "allocated"        # or "used"

[policy]
preset = "fairshare"
"""

# What replaces a part of the example, and what the refusal must then say.
MALFORMED = (
    ('name = "Example"', "name = Example", "Line 2: ", "with text in quotes"),
    ("cpus = 4", "cpus = 4\ncpus = 5", "Line 9: ", "Write each setting once"),
    ("New_York", "NewYork", "Line 3: ", "Did you mean America/New_York?"),
    ('"USD"', '"$"', "Line 4: ", "a three-letter code"),
    ("cpus = 4", "cpu = 4", "Line 8: ", "Did you mean cpus?"),
    ("cpus = 4", "", "Line 6: ", "cpus is required"),
    ("cpus = 4", "cpus = 0", "Line 8: ", "greater than or equal to 1"),
    ("cpus = 4", "cpus = true", "Line 8: ", "cannot be true or false"),
    ("cpus = 4", "cpus = nan", "Line 8: ", "cpus"),
    ("cpus = 4", "cpus = 1e99999999", "Line 8: ", "cpus"),
    ("cpus = 4", "cpus = 0x" + "f" * 5000, "Line 8: ", "cpus"),
    ('"8G"\n', '"lots"\n', "Line 9: ", "such as 500M or 4G"),
    ('"8G"\n', "7.5\n", "Line 9: ", 'such as "8G"'),
    ('"windows"]', '"plan9"]', "Line 11: ", "'linux' or 'windows'"),
    ('"00:05:00"', '"soon"', "Line 12: ", "Write minutes"),
    ("mock = true", "mock = true\nlocal = true", "Line 6: ", "remove one of them"),
    ('names = "qg[01-16]"', 'names = "qg[01-"', "Line 7: ", "names"),
    ('names = "qg[01-16]"', 'names = "qg[01-16],qg01"', "Line 7: ", "qg01 is listed twice"),
    ("[[nodes]]", "[nodes]", "Line 6: ", "two pairs of brackets"),
    ("[[nodes]]", "[[node]]", "Line 6: ", "Did you mean nodes?"),
    ("[policy]", "[[policy]]", "Line 34: ", "one pair of brackets"),
    ('nodes = "qg[01-16]"', 'nodes = "qg[01-17]"', "Line 17: ", "no node qg17. Add the node"),
    ("default = true", 'default_time = "8-0"', "Line 18: ", "longer than the maximum"),
    ('manager = "fairgate"', 'manager = "pbs"', "Line 22: ", "'fairgate' or 'slurm'"),
    (
        "[[accounts]]",
        '[[partitions]]\nname = "b"\ndefault = true\n[[accounts]]',
        "Line 26: ",
        "one",
    ),
    ("[[accounts]]", '[[accounts]]\nname = "cfd"\n[[accounts]]', "Line 27: ", "list it once"),
    ("shares = 100", 'parent = "cfd"', "Line 26: ", "a loop: cfd under cfd"),
    ("shares = 100", 'parent = "labs"', "Line 26: ", "Did you mean lab?"),
    ('["admin"]', '["a b"]', "Line 27: ", "use up to 64 letters"),
    ('["admin"]', '["a\\u0000"]', "Line 27: ", "NUL"),
    ('"5.00"', '"-1"', "Line 31: ", "greater than or equal to 0"),
    ('"fairshare"', '"fifo"', "Line 35: ", "'fcfs'"),
    ('"fairshare"', '"easy"\n[policy.weights]\ncpu = -1', "Line 37: ", "policy weights cpu"),
    (
        "[policy]",
        '[[users]]\nname = "admin"\nrole = "committee"\n[policy]',
        "Line 34: ",
        "only admin",
    ),
)

COLUMNS = ("model", "cpu_model", "cpus", "memory_mb", "gpus", "gpu_type", "network", "image")
TB = 1024**2
MLSC = {
    "dgx-a100": (
        4,
        ("NVIDIA DGX A100", "2 x EPYC 7742", 128, TB, 8, "a100", "10 x 100 GbE", "Ubuntu 18.04"),
    ),
    "rtx8000": (
        5,
        ("Exxact", "2 x Xeon Gold 6226R", 32, 1.5 * TB, 10, "rtx8000", "100 GbE", "CentOS 8"),
    ),
    "bigmem": (1, ("Exxact", "2 x Xeon Gold 6226R", 32, 1.5 * TB, 0, None, "100 GbE", "CentOS 8")),
    "rtx6000": (
        2,
        ("Exxact", "2 x Xeon Gold 5218", 32, 1.5 * TB, 8, "rtx6000", "100 GbE", "CentOS 8"),
    ),
    "basic": (
        32,
        ("Dell R440", "2 x Xeon Silver 4214R", 24, 384 * 1024, 0, None, "25 GbE", "CentOS 8"),
    ),
}


def apply(admin, text, **options):
    return admin.post("/site/apply", file=text, **options)


def test_the_example_loads_however_it_was_pasted(make_cluster):
    admin = make_cluster(EXAMPLE).as_user("admin")
    node = admin.get("/nodes/qg16")
    assert (node["state"], node["memory_mb"], node["reboot_time_s"]) == ("idle", 8192, 300)
    assert (node["os"], node["bootable"]) == ("linux", ["linux", "windows"])
    job = admin.submit()
    assert (job["account"], job["memory_mb"], job["time_limit_s"]) == ("cfd", 2048, 7 * 86400)
    curly = EXAMPLE.replace('= "', "=\u00a0\u201c").replace('"', "\u201d")
    for text in (EXAMPLE, "\ufeff" + EXAMPLE.replace("\n", "\r\n"), curly):
        assert apply(admin, text) == {"differences": [], "kept": [], "warnings": []}


def test_only_names_and_sizes_are_required(make_cluster):
    text = (
        '[[nodes]]\nnames = "a"\ncpus = 1\nmemory = "1G"\n[[partitions]]\nname = "p"\nnodes = "a"'
    )
    admin = make_cluster(text).as_user("admin")
    assert admin.get("/nodes/a")["reason"] == "It has no agent yet."
    assert admin.submit()["account"] == "default"


def test_a_malformed_file_is_refused_with_its_line_and_the_fix(cluster, admin):
    before = contents(cluster)
    for sound, broken, line, fix in MALFORMED:
        assert EXAMPLE.count(sound) == 1, sound
        body = {"file": EXAMPLE.replace(sound, broken)}
        detail = admin.refused(422, "POST", "/site/apply", json=body)["detail"]
        assert detail.startswith(line), detail
        assert fix in detail, detail
    assert contents(cluster) == before


def test_a_dry_run_shows_the_difference_and_changes_nothing(cluster, owner, admin):
    text = SITE.replace('"8G"', '"16G"').replace("a100 = 100", "a100 = 7")
    before = contents(cluster)
    shown = apply(admin, text, dry_run=True)
    assert [each["kind"] for each in shown["differences"]] == ["node", "policy"]
    assert shown["differences"][0] == {
        "kind": "node",
        "name": "c[1-2]",
        "action": "change",
        "before": {"memory": "8G"},
        "after": {"memory": "16G"},
    }
    assert contents(cluster) == before
    assert owner.post("/jobs/preview", script="true")["job"]["memory_mb"] == 2048
    assert apply(admin, text) == shown
    assert owner.post("/jobs/preview", script="true")["job"]["memory_mb"] == 4096


def test_what_a_file_leaves_out_is_kept_and_a_retired_node_stays_so(admin):
    admin.post("/nodes/c2/retire", reason="Old")
    assert {"node c1,g[1-2],here", "partition gpu", "account lab"} <= set(
        apply(admin, EXAMPLE)["kept"]
    )
    assert apply(admin, SITE)["warnings"] == [
        "Node c2 stays retired. Resume it to put it back in service."
    ]


def test_an_export_rebuilds_the_site(make_cluster, owner, admin):
    apply(admin, EXAMPLE)
    admin.patch("/nodes/g2", note='a "quoted" \u201cword\u201d', memory_mb=1001, reboot_time_s=45)
    admin.post("/nodes/qg03/retire", reason="Old")
    admin.patch("/partitions/cpu", default_time_s=90)
    admin.post("/partitions", name="empty")
    admin.post("/accounts", name="A parent", shares=0)
    admin.patch("/accounts/lab", parent="A parent")
    admin.patch("/users/student", default_account="other", unix_name="s", disabled=True)
    admin.patch("/users/owner", role="admin", email="owner@example.org")
    admin.patch("/users/admin", role="researcher")
    exported = owner.get("/site/export")
    assert apply(owner, exported) == {"differences": [], "kept": [], "warnings": []}

    copy = make_cluster(exported).as_user("owner")
    assert copy.get("/site/export") == exported
    for path in ("/users", "/accounts"):
        assert copy.items(path) == owner.items(path)


def test_an_export_rebuilds_a_site_whose_parts_name_what_has_gone(make_cluster, admin):
    adopt(admin, licenses={"flow": {"count": 1}})
    admin.post("/software", name="solver", license="flow")
    admin.post("/software", name="blender")
    scripts = {"render": "true\n", "solve": "true\n", "batch": "@echo off\r\necho a\rb\r\n"}
    for (name, script), needs in zip(scripts.items(), ("blender", "solver", None), strict=True):
        admin.post("/templates", name=name, level="site", script=script, software=needs)
    admin.call("PUT", "/settings/files", json={"unshared_partitions": ["cpu", "gpu"]})
    admin.call("DELETE", "/software/blender")
    admin.call("DELETE", "/partitions/gpu")
    adopt(admin, licenses={})
    exported = admin.get("/site/export")
    assert "# Left out until it is mended. There is no software blender." in exported
    kept = ["software solver", "template render", "template solve"]
    assert apply(admin, exported) == {"differences": [], "kept": kept, "warnings": ANY}

    copy = make_cluster(exported).as_user("admin")
    assert copy.get("/settings/files")["unshared_partitions"] == ["cpu"]
    assert copy.get("/templates/batch")["definition"]["script"] == scripts["batch"]


def test_the_demo_holds_both_clusters_and_this_machine(make_cluster):
    cluster = make_cluster(demo.site_file_text(), demo=True)
    user = cluster.as_user("researcher")
    mlsc = []
    for partition, (count, columns) in MLSC.items():
        nodes = user.items("/nodes", partition=partition)
        assert Counter(tuple(node[key] for key in COLUMNS) for node in nodes) == {columns: count}
        mlsc += nodes
    assert (len(mlsc), *(sum(n[key] for n in mlsc) for key in ("cpus", "gpus"))) == (44, 1536, 98)
    queensgate = user.items("/nodes", partition="queensgate")
    assert [node["bootable"] for node in queensgate] == [["linux", "windows"]] * 16
    assert [node["name"] for node in user.items("/nodes") if not node["mock"]] == ["local"]
    assert user.post("/jobs/preview", script="true")["job"]["partition"] == "local"
    assert all(cluster.as_user(name).get("/me")["accounts"] for name in demo.ROLES)


def test_what_is_legal_but_probably_a_slip_is_warned_of(admin):
    file = (
        '[[nodes]]\nnames = "stray"\ncpus = 1\nmemory = "1G"\n'
        '[[partitions]]\nname = "p"\nnodes = "c1"\nmax_time = "24:00"\n'
        'default_memory_per_cpu = "100G"\n'
    )
    minutes, stray, memory = admin.post("/site/apply", file=file)["warnings"]
    assert minutes == 'Line 8: max_time = "24:00" means minutes. For hours, write "24:00:00".'
    assert "stray is in no partition" in stray
    assert "more than its largest node's 8 GB" in memory
