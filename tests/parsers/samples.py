"""Sound files of each kind that Fairgate reads, from which the tests make unsound ones."""

import json

from tests.imports.logs import row, sacct
from tests.support.slurm_rows import accounted, listed, printed

SCRIPTS = [
    "#!/bin/bash\n#SBATCH -J 'a b' -t 1-2:03 --mem=1.5G -c 0.5 -N 2-4 # why\n"
    "#SBATCH --gres=gpu:a100:2 --array=1-9:2%3 -o logs/%x-%4j.out --signal=B:USR1@60\ntrue\n",
    "#SBATCH --begin=now+1hour --dependency=afterok:1,singleton -C 'a&(b|c)' -w n[1-2]\n"
    "#SBATCH --export=ALL,A=1 --mail-type=END,FAIL -L matlab:2 --nice=5 --gpus-per-task=1\n"
    "#SBATCH --tres-per-task=cpu:2 --exclusive=user --open-mode=append --requeue -p a,b\n",
    "#PBS -l nodes=2:ppn=4:gpus=1,walltime=1:02:03:04,pmem=2gb\n#PBS -t 1-4%2 -j oe -m abe\n"
    "#PBS -W depend=afterok:12.head -v A=1,B -a 03011200.30 -o host:/out\n",
    "#PBS -l select=2:ncpus=8:mpiprocs=4:mem=4gb -l place=scatter:excl\n#PBS -J 1-9:2 -S /bin/sh\n",
    "@echo off\r\nchcp 850\r\nREM SBATCH --time=5\r\n:: SBATCH -o C:\\out\\%j.txt --interp=cmd\r\n",
    b"@echo off\nchcp 850\necho caf\x82\n",
]

_JSON_JOB = {
    "job_id": 7,
    "name": "a",
    "user": "ada",
    "account": "lab",
    "partition": "p",
    "nodes": "n1",
    "array": {"job_id": 6, "task_id": {"set": True, "infinite": False, "number": 1}, "task": "1-2"},
    "state": {"current": ["COMPLETED"]},
    "exit_code": {"return_code": 1, "signal": {"id": 9}},
    "time": {"submission": 1767600000, "start": 1767607200, "end": 1767610800, "limit": 60},
    "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 1}]},
    "steps": [{"tres": {"requested": {"max": [{"type": "mem", "count": 4096}]}}}],
    "cpus": 2,
}
SACCT_JSON = [
    json.dumps({"jobs": [_JSON_JOB]}),
    '[{"job_id": 8, "job_state": "FAILED", "user_name": "ada", "submit_time": 1767600000, '
    '"start_time": 1767607200, "end_time": 1767610800, "tres_alloc_str": "cpu=2,mem=1G"}]',
]
SACCT = [
    sacct(row(), row("2_[1-3%2]", raw="2", state="CANCELLED by 5", tres="gres/gpu:a100=2,cpu=1")),
    "JobID|User|State|Submit|Elapsed|End|NCPUS|NNodes|ReqMem|ExitCode|MaxRSS|TotalCPU|NodeList\n"
    "3+1|ada|FAILED|1767600000|1-00:00:01|1767700000|4|2|2Gc|1:0||01:02.5|n[1-2]\n"
    "3+1.batch||FAILED|1767600000|00:01|1767700000|4|1||1:0|1.5K|00:01|n1\n",
    "JobID User  State     Start               End                 AllocCPUS\n"
    "----- ----- --------- ------------------- ------------------- ---------\n"
    "4     ada   COMPLETED 2026-11-01T01:30:00 2026-11-01T01:10:00 2\n",
]
PBS_LOG = [
    "01/05/2026 11:00:00;Q;7[1].head;queue=batch\n"
    "01/05/2026 12:00:00;E;7[1].head;user=ada group=physics queue=batch ctime=1767600000 "
    "start=1767607200 end=1767610800 exec_host=n2/0*2+n3/0-3 Resource_List.nodes=1:ppn=4 "
    "Resource_List.mem=1gb Resource_List.walltime=02:00:00 resources_used.cput=00:10:00 "
    "resources_used.mem=10kb Resource_List.select=1:ncpus=2:ngpus=1 Exit_status=271\n"
]
SWF = [
    "; UnixStartTime: 1700000000\n; TimeZoneString: Europe/London\n; MaxProcs: 8\n"
    "; Queue: 1 batch\n1 0 5 100 2 90.5 1024 2 200 2048 1 3 4 -1 1 1 -1 -1\n"
]
TRACE_TABLES = [
    "job id,submit,runtime (min),cpus,gpus,memory (GB),time limit,user,os\n"
    '1,2026-03-01 09:00,5,2,0,1.5,1:00:00,"a, b",linux\n',
    "submit;start;end;nodes\n31/01/2026 9:00 PM;31/01/2026 22:00;2026-02-01T00:00:00+01:00;1\n",
    "arrival\trun\tprocs\n1.5\t1h30m\t1,000\n",
]
STORAGE_REPORTS = [
    'Use in March\npath,date,used (TB),tier\n/v/a,2026-01-02,1.5,vast\n"/v/b c",31 Jan 2026,9 GiB,',
    "$ du -sh *\n1.5T\t/v/a\n12K\t2026-01-02 10:00\t/v/b\n",
    "Disk quotas for grp cfd (gid 7):\n  Filesystem used quota limit grace files\n"
    "/lustre/long\n   1.5T*  1T  2T  6d  1200  0  0  -\n",
    "mmrepquota::HEADER:filesystemName:name:quotaType:blockUsage:\n"
    "mmrepquota::0:fs:a%3Ab:FILESET:2:\n",
    "*** Report for project quotas on device /dev/x\nlab  +-   3G  1G  4G  6days  9k  0  0\n",
    '{"results": [{"path": "/v/a", "used_capacity": 15}, {"id": 2, "used_capacity": "1 TB"}]}',
]
ROSTERS = [
    'Staff\nuser,full name,email,lab,role\nada,"Lovelace, Ada",ada@example.org,lab;other,pi\n',
    "login\tfirst name\tlast name\n# a comment\nbob\tBob\tN/A\n",
]
SHEET = (
    '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>'
    '<row r="1"><c t="inlineStr"><is><t>path</t></is></c><c t="str"><v>used (TB)</v></c>'
    '<c t="str"><v>date</v></c><c t="str"><v>user</v></c></row>'
    '<row r="2"><c r="A2" t="str"><v>/v/a</v></c><c><v>1.5</v></c>'
    '<c t="d"><v>2026-01-02T10:00:00</v></c><c t="b"><v>1</v></c></row></sheetData></worksheet>'
)
SLURM_FILES = [
    "ClusterName=hpc\nPriorityType=priority/multifactor\nPriorityDecayHalfLife=3-0\n"
    "PriorityWeightFairShare=100000\nLicenses=matlab:10\nDefMemPerCPU=2000\n"
    "NodeName=n[1-4] Sockets=2 CoresPerSocket=8 RealMemory=128000 Features=ib \\\n"
    "  Gres=gpu:a100:4(S:0-1)\nNodeSet=fabric Feature=ib\n"
    "PartitionName=batch Nodes=fabric Default=YES MaxTime=2-00:00:00 PriorityTier=2 "
    'TRESBillingWeights="CPU=1.0,Mem=0.25G,GRES/gpu=20"\n',
    "Cluster - 'hpc':Fairshare=1:QOS='normal'\nParent - 'root'\n"
    "Account - 'bio':Description='it's #1':Fairshare=60:GrpTRES=cpu=64,gres/gpu:a100=4\n"
    "Parent - 'bio'\nUser - 'ada':DefaultAccount='bio':Coordinator='bio':MaxSubmitJobs=9\n",
]
SITE_FILES = [
    '[site]\nname = "a"\ntimezone = "Europe/London"\n[[nodes]]\nnames = "c[1-2]"\ncpus = 4\n'
    'memory = "8G"\nreboot_time = "05:00"\n[[partitions]]\nname = "p"\nnodes = "c1"\n'
    'max_time = "1-00"\n',
    '[[accounts]]\nname = "lab"\nshares = 1\nmembers = ["ada"]\n[[storage_tiers]]\nname = "v"\n'
    'price_per_tb_month = "5.00"\ncapacity = "1 PB"\n',
]
POLICY_FILES = ['[policy]\npreset = "fcfs"\n[policy.weights]\ncpu = 1.5\ngpu_types = { a = 1 }\n']

SQUEUE = [printed(listed(TimeLimit="1-00:00:00", exit_code=256), listed(JobArrayID="8_[1-3%2]"))]
SACCT_LIVE = [printed(accounted(TotalCPU="01:02"), accounted(JobID="7.batch", MaxRSS="2M"))]
SINFO = [printed(["n1", "main", "4", "8000", "gpu:a100:2(S:0)", "mixed+drain", "none", "ib"])]
SCONTROL_JOB = ["JobId=7 JobName=a\n   Nodes=n[1-2] CPU_IDs=0-3,6 Mem=100 GRES=gpu:a:2(IDX:0-1)\n"]

GRUBENV = b"# GRUB Environment Block\nsaved_entry=Linux\nnext_entry=\n# why\nother=a\\\nb\n"
GRUB_MENU = "menuentry 'Linux' --id one {\n}\nsubmenu \"Windows\" $menuentry_id_option 'two' {\n}\n"
MENU_LST = b"default 0\r\ntimeout 1\r\ntitle Linux\r\nboot\r\ntitle Windows\\nhelp\r\n"
BOOT_CONFIGS = [
    "driver = grubenv # why\nfile = '/boot/grubenv'\nmount = /boot\nlinux = a\nwindows = b\n",
    'driver = command\nget = flag "a b"\nset = /bin/flag {entry}\nlinux = a\nwindows = b\n',
]
EFIBOOTMGR = "BootNext: 0001\nBootOrder: 0000,0001\nBoot0000* Linux\tHD(1)\nBoot0001* Windows\n"
BCDEDIT = (
    "Manager\n-----\nidentifier {fwbootmgr}\ndisplayorder {a-1}\n    {b-2}\n\n"
    "Entry\n-----\nidentifier {a-1}\ndescription Linux\n"
)
