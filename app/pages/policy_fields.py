"""The policy cut into parts, each small enough for one form."""

from typing import NamedTuple

from app.pages.asking import Ask, Groups

_PRESETS = [
    ("fairshare", "Fairshare: labs that have used less go first"),
    ("launchpad", "Launchpad: a few waiting jobs a user, oldest first"),
    ("fcfs", "First come, first served"),
    ("easy", "First come, with backfill"),
]
_PRESETS_OWN = "Blank: the preset's."
_BY_TYPE = "Such as a100 = 2, h100 = 4."
_SITES = "Blank: the site's."


class Part(NamedTuple):
    title: str
    about: str
    groups: Groups
    table: tuple[str, ...] = ()
    """Where its entries are, if it may have several."""
    noun: str = ""
    """For one of those."""


_SERVICE = [
    Ask("priority", "Priority factor", "From 0 to 1."),
    Ask("charge_factor", "Charge factor", "Multiplies what jobs pay. 0 makes them free."),
    Ask("max_extension_s", "Most that owners may extend by", _SITES, "time"),
    Ask("allow_accounts", "Only for these labs", "With commas. Blank: all.", "list"),
    Ask("deny_accounts", "Not for these labs", "With commas.", "list"),
    Ask("preemptible", "Preemptible", "Its jobs make way for others.", "flag"),
]

PARTS = {
    "order": Part(
        "Who goes first",
        "The preset, the weight of each factor, and how fast past use is forgotten.",
        {
            "Scheduling": [
                Ask("preset", "Preset", options=_PRESETS),
                Ask("backfill_depth", "Jobs that backfill reserves for", _PRESETS_OWN),
                Ask("idle_slots", "Idle slots for each user", "Under launchpad alone."),
                Ask("default_qos", "Default QOS"),
                Ask("max_extension_s", "Most that owners may extend by", "Such as 2h.", "time"),
            ],
            "Points for each factor": [
                Ask("priority.fairshare", "Fairshare", _PRESETS_OWN),
                Ask("priority.age", "Age", _PRESETS_OWN),
                Ask("priority.partition", "Partition", _PRESETS_OWN),
                Ask("priority.qos", "QOS", _PRESETS_OWN),
                Ask("priority.max_age_s", "Age stops counting after", "Such as 3d.", "time"),
            ],
            "Fairshare": [
                Ask(
                    "fairshare.algorithm",
                    "Algorithm",
                    options=[("classic", "Classic"), ("fair_tree", "Fair Tree")],
                ),
                Ask("fairshare.half_life_s", "Half-life of past use", "Such as 14d.", "time"),
                Ask("fairshare.dampening", "Dampening", "More makes scores fall more slowly."),
                Ask("fairshare.score_members", "Score members", "Within each lab.", "flag"),
            ],
        },
    ),
    "weights": Part(
        "Billing weights",
        "What a second of each resource counts for, in fairshare and budgets.",
        {
            "Billing units for a second": [
                Ask("weights.cpu", "A CPU"),
                Ask("weights.memory_gb", "A GiB of memory"),
                Ask("weights.gpu", "A GPU", "Of a type that has no weight of its own."),
                Ask("weights.gpu_types", "GPUs by type", _BY_TYPE, "pairs"),
                Ask("weights.preemptible", "Part that preemptible jobs pay", "From 0 to 1."),
            ]
        },
    ),
    "prices": Part(
        "Prices",
        "What compute costs in money, monthly fees, and the note on invoices.",
        {
            "For an hour": [
                Ask("prices.cpu_hour", "A CPU"),
                Ask("prices.memory_gb_hour", "A GiB of memory"),
                Ask("prices.gpu_hour", "A GPU", "Of a type that has no price of its own."),
                Ask("prices.gpu_types", "GPUs by type", _BY_TYPE, "pairs"),
            ],
            "On invoices": [
                Ask("prices.lab_month", "Monthly fee for a lab"),
                Ask("prices.user_month", "Monthly fee for a user"),
                Ask("prices.fee_exempt", "Labs that pay no fee", "With commas.", "list"),
                Ask("prices.million_corrected_units", "A million corrected billing units"),
                Ask("prices.invoice_note", "Note", "How to pay, and whom to ask."),
            ],
        },
    ),
    "preemption": Part(
        "Preemption and GPUs",
        "How jobs are stopped, and how CPUs are kept or shared for GPU jobs.",
        {
            "Preemption": [
                Ask("preemption.signal", "Warning signal", "Such as TERM or USR1."),
                Ask("preemption.grace_s", "Time to stop in", kind="time"),
                Ask("preemption.checkpoint_age_s", "Most unsaved work to lose", kind="time"),
            ],
            "Kept for each idle GPU": [
                Ask("gpu_reserve.cpus", "CPUs"),
                Ask("gpu_reserve.memory_mb", "Memory", "Such as 16G.", "size"),
            ],
            "Where a partition overcommits": [
                Ask("overcommit.max_ratio", "Most CPU demand, over CPUs"),
                Ask("overcommit.patience_s", "Longest to delay a CPU job", kind="time"),
                Ask("overcommit.deadline_margin_s", "Margin before a deadline", kind="time"),
            ],
        },
    ),
    "switching": Part(
        "Dual boot",
        "How readily nodes are rebooted into the other OS.",
        {
            "Switching": [
                Ask("switching.min_stay_s", "Least stay in an OS", "Such as 30min.", "time"),
                Ask("switching.floor", "Nodes kept in each OS", "Such as linux = 4.", "pairs"),
                Ask("switching.max_at_once", "Most reboots at once"),
                Ask("switching.retries", "Retries before a power cycle"),
                Ask("switching.timeout_s", "Longest reboot", "Blank: thrice the usual.", "time"),
            ]
        },
    ),
    "emergencies": Part(
        "Emergencies",
        "What a deadline emergency costs, and how many a lab may have.",
        {
            "Surcharge, in percent": [
                Ask("emergencies.boost_percent", "For a boost"),
                Ask("emergencies.reservation_percent", "For a reservation"),
                Ask("emergencies.preemption_percent", "For preemption"),
            ],
            "For each lab, in a year": [
                Ask("emergencies.grants_per_year", "Grants"),
                Ask("emergencies.hours_per_year", "Hours"),
            ],
        },
    ),
    "limits": Part(
        "Limits",
        "Caps on what some jobs may hold at once.",
        {
            "Whose jobs": [
                Ask(
                    "each",
                    "Counted",
                    options=[("", "All together"), ("user", "By user"), ("account", "By lab")],
                ),
                Ask("user", "User", "Blank: any."),
                Ask("account", "Lab", "Blank: any."),
                Ask("partition", "Partition", "Blank: any."),
                Ask("qos", "QOS", "Blank: any."),
            ],
            "At most": [
                Ask("running_jobs", "Running jobs"),
                Ask("queued_jobs", "Jobs waiting and running"),
                Ask("cpus", "CPUs"),
                Ask("memory_mb", "Memory", "Such as 2T.", "size"),
                Ask("gpus", "GPUs"),
            ],
        },
        ("limits",),
        "limit",
    ),
    "qos": Part(
        "QOS",
        "Levels of service that a job may ask for.",
        {
            "Its terms": [
                Ask("max_time_s", "Time limit", "Such as 4h.", "time"),
                Ask("preempts", "Preempts", "Other levels, with commas.", "list"),
                *_SERVICE,
            ]
        },
        ("qos",),
        "QOS",
    ),
    "partitions": Part(
        "Partition rules",
        "Who may use a partition, its priority and its own weights.",
        {
            "Its terms": [
                *_SERVICE,
                Ask(
                    "spares_unsaved_work",
                    "Spare jobs with no checkpoint",
                    options=[("", "If it overcommits"), ("true", "Yes"), ("false", "No")],
                ),
            ],
            "Billing units for a second": [
                Ask("weights.cpu", "A CPU", _SITES),
                Ask("weights.memory_gb", "A GiB of memory", _SITES),
                Ask("weights.gpu", "A GPU", _SITES),
                Ask("weights.gpu_types", "GPUs by type", _BY_TYPE, "pairs"),
            ],
        },
        ("partitions",),
        "partition rule",
    ),
    "partition-prices": Part(
        "Partition prices",
        "Where a partition's prices differ from the site's.",
        {
            "For an hour": [
                Ask("cpu_hour", "A CPU", _SITES),
                Ask("memory_gb_hour", "A GiB of memory", _SITES),
                Ask("gpu_hour", "A GPU", _SITES),
                Ask("gpu_types", "GPUs by type", _BY_TYPE, "pairs"),
            ]
        },
        ("prices", "partitions"),
        "partition price",
    ),
    "licenses": Part(
        "Licences",
        "Seats that jobs take while they run.",
        {
            "The licence": [
                Ask("count", "Seats", required=True),
                Ask(
                    "os",
                    "Good for",
                    options=[("", "Any OS"), ("linux", "Linux"), ("windows", "Windows")],
                ),
            ]
        },
        ("licenses",),
        "licence",
    ),
}
