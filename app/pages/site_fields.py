"""The fields of the forms for the site, nodes, partitions and accounts, by site file key."""

from app.pages.asking import Ask, Groups

SITE: Groups = {
    "The site": [
        Ask("name", "Name", "At the top of every page, and on invoices.", required=True),
        Ask("timezone", "Time zone", "Such as Europe/London. Months follow it.", required=True),
        Ask("currency", "Currency", "Such as USD. Fixed by the first invoice.", required=True),
    ]
}

NODE_NAMES: Groups = {
    "Which": [Ask("names", "Names", "One, or a host list such as n[01-16].", required=True)]
}
NODE: Groups = {
    "What each has": [
        Ask("cpus", "CPUs", required=True),
        Ask("memory", "Memory", "Such as 384G.", "size", required=True),
        Ask("gpus", "GPUs"),
        Ask("gpu_type", "GPU type", "As jobs ask for it, such as a100."),
        Ask("image", "Image", "Such as Rocky 9. A job never spans two."),
        Ask("features", "Features", "For --constraint, with commas.", "list"),
    ],
    "Booting": [
        Ask(
            "os",
            "Can boot",
            kind="list",
            options=[
                ("linux", "Linux"),
                ("windows", "Windows"),
                ("linux, windows", "Both, Linux first"),
                ("windows, linux", "Both, Windows first"),
            ],
        ),
        Ask("reboot_time", "Reboot time", "Such as 5min, until one has been timed.", "time"),
        Ask("bmc", "BMC address", "To cycle its power, such as ipmi://{name}-bmc."),
        Ask("bmc_user", "BMC user"),
        Ask("bmc_secret", "Name of the BMC's secret", "BMC stands for FAIRGATE_SECRET_BMC."),
    ],
    "Description": [
        Ask("model", "Model"),
        Ask("cpu_model", "Processor"),
        Ask("network", "Network"),
        Ask("note", "Note"),
        Ask("mock", "Simulated", "Its jobs are scheduled, but do not run.", "flag"),
        Ask("local", "The server's own machine", "Jobs run as whoever started it.", "flag"),
    ],
}

PARTITION_NAME: Groups = {"Which": [Ask("name", "Name", "As jobs ask for it.", required=True)]}
PARTITION: Groups = {
    "The queue": [
        Ask("nodes", "Nodes", "A host list, such as n[01-16],gpu1."),
        Ask("description", "Description"),
        Ask(
            "manager",
            "Scheduled by",
            "Slurm's take their nodes and limits from Slurm.",
            options=[("fairgate", "Fairgate"), ("slurm", "Slurm")],
        ),
        Ask("default", "The default", "For jobs that name no partition.", "flag"),
        Ask("dedicated", "Dedicated", "Its nodes take no other partition's jobs.", "flag"),
        Ask("overcommit_for_gpus", "Overcommit for GPUs", "GPU jobs may share CPUs.", "flag"),
    ],
    "Limits and defaults": [
        Ask("max_time", "Time limit", "Such as 7d. Blank: none.", "time"),
        Ask("default_time", "Default time", "For jobs that name none, such as 1h.", "time"),
        Ask("default_memory_per_cpu", "Default memory for a CPU", "Blank: an even share.", "size"),
    ],
}

ACCOUNT_NAME: Groups = {"Which": [Ask("name", "Name", "As jobs ask for it.", required=True)]}
ACCOUNT: Groups = {
    "The lab": [
        Ask("description", "Description"),
        Ask("parent", "Under", "Another account's name. Blank: at the top."),
        Ask("shares", "Shares", "Weighed against those of its siblings."),
    ],
    "People": [
        Ask("pis", "PIs", "User names, with commas or spaces. A PI is a member too.", "people"),
        Ask("members", "Members", "User names, with commas or spaces.", "people"),
    ],
    "Standing": [
        Ask("expires_at", "Expires", "2030-01-31 means that day's start. Blank: never."),
        Ask("suspended", "Suspended", "Its jobs are refused, and do not start.", "flag"),
        Ask("closed", "Closed", "It runs no more. Its history is kept.", "flag"),
    ],
}
