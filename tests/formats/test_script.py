import pytest

from app.formats.errors import FormatError
from app.formats.options import Options
from app.formats.script import MAX_SCRIPT_BYTES, Script, merge, read_arguments, read_script


def read(header: str) -> Script:
    return read_script(f"#!/bin/bash\n{header}\necho hi\n")


@pytest.mark.parametrize(
    ("given", "runs"),
    [
        ("#!/bin/sh -e\nls", "#!/bin/sh -e\nls"),
        ("\ufeff#!/bin/sh\r\nls\r\n", "#!/bin/sh\nls\n"),
        ("#!/bin/sh\rls\r", "#!/bin/sh\nls\n"),
        ("#!/bin/sh\ntr -d '\r'\n", "#!/bin/sh\ntr -d '\r'\n"),
        ("\n \n  #!/bin/sh\nls\n", "#!/bin/sh\nls\n"),
        ("#/bin/zsh\nls\n", "#!/bin/zsh\nls\n"),
        ("# !/usr/bin/env python3\n", "#!/usr/bin/env python3\n"),
        ("#!\nls\n", "#!/bin/bash\nls\n"),
        ("ls", "#!/bin/bash\nls"),
        ("#/home/ada/run.sh\nls", "#!/bin/bash\n#/home/ada/run.sh\nls"),
        ("#!SBATCH -c 2\nls", "#!/bin/bash\n#!SBATCH -c 2\nls"),
        ("#PBS -S /bin/tcsh\nls", "#!/bin/tcsh\n#PBS -S /bin/tcsh\nls"),
    ],
)
def test_the_text_that_runs_is_mended(given: str, runs: str) -> None:
    assert read_script(given).text == runs


def test_lines_are_counted_in_the_text_as_given() -> None:
    script = read_script(
        "\r\n\r\n#/bin/bash\r\n#SBATCH -c 2\r\n\r\n#SBATCH --gres=gpu:A100:1 -O\r\n"
    )
    assert script.lines == {"cpus_per_task": 4, "gpus": 6, "gpu_type": 6}
    assert script.warnings == ("Line 6: --overcommit has no effect here.",)
    assert read_script("#SBATCH -n 2\nls").lines == {"tasks": 1}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-c 0.5", {"cpus_per_task": 0.5}),
        ("-N 2-2", {"nodes": 2}),
        ("-N 1k", {"nodes": 1024}),
        ("-Hn2", {"hold": True, "tasks": 2}),
        ("--time=2 hours", {"time_limit_s": 7200}),
        ("-t 0", {"time_limit_s": 0}),
        ("-t\n#SBATCH 10", {"time_limit_s": 600}),
        ("-p a, b,", {"partition": "a,b"}),
        ("--os=Linux --image=centos8", {"os": "linux", "image": "centos8"}),
        ("--gres=gpu:2080Ti", {"gpus": 1, "gpu_type": "2080ti"}),
        ("--tres-per-task=cpu=4,gres/gpu=1", {"cpus_per_task": 4, "gpus_per_task": 1}),
        ("--nice", {"nice": 100}),
        ("--nice=-5", {"nice": -5}),
        ("-d 0", {}),
        ("--res=maint", {"reservation": "maint"}),
        ("--tasks=2", {"tasks_per_node": 2}),
        ("--deadline=now+2days -b 16:00", {"deadline": "now+2days", "begin": "16:00"}),
        ("-C 'a&b' -L matlab:1", {"constraint": "a&b", "licenses": "matlab:1"}),
        ("--signal=b:usr1@60 --open-mode=a", {"signal": "B:USR1@60", "open_mode": "append"}),
        ("--export=ALL,X='a b' -q high", {"export": "ALL,X=a b", "qos": "high"}),
        ("--mail-type=begin\n#SBATCH --mail-type=end", {"mail_type": "BEGIN,END"}),
        ("-c 2\n#SBATCH --cpus-per-task=2", {"cpus_per_task": 2}),
        ("-J \u201ctwo words\u201d", {"name": "two words"}),
        ("-J \u2018two words\u2019", {"name": "two words"}),
        ("-J ada\u2019s\u2013run", {"name": "ada\u2019s\u2013run"}),
        ("\u2013output=x \u2013N2 \u2013exclusive", {"output": "x", "nodes": 2, "exclusive": True}),
        ("\u200b--mem=1G\u00a0\u2013p\u00a0gpu", {"memory_mb": 1024, "partition": "gpu"}),
    ],
)
def test_plain_requests_are_read_without_a_warning(flags: str, options: Options) -> None:
    script = read(f"#SBATCH {flags}")
    assert (script.options, script.warnings) == (options, ())


@pytest.mark.parametrize(
    ("header", "warning", "options"),
    [
        (" #SBATCH -c 2", "it is indented", {}),
        ("#!SBATCH -c 2", "Did you mean #SBATCH?", {}),
        ("# SBATCH --mem=1G", "Did you mean #SBATCH?", {}),
        ("#SBTACH -c 2", "Did you mean #SBATCH?", {}),
        ("#BATCH -c 2", "Did you mean #SBATCH?", {}),
        ("#sbatch -c 2", "Did you mean #SBATCH?", {}),
        ("# PBS -N x", "Did you mean #PBS?", {}),
        ("#BSUB -n 2", "LSF", {}),
        ("#$ -cwd", "Grid Engine", {}),
        ("#SBATCH -n 2 \\", "does not continue", {"tasks": 2}),
        ("#SBATCH -t 24:00", "write 24:00:00", {"time_limit_s": 1440}),
        ("#SBATCH -t 30s", "rounded up", {"time_limit_s": 60}),
        ("#SBATCH --mem=16", "write 16G", {"memory_mb": 16}),
        ("#SBATCH -o ${HOME}/x", "${HOME} in --output", {"output": "${HOME}/x"}),
        ("#SBATCH -D ~/x", "home folder", {"workdir": "~/x"}),
        ("#SBATCH -output=x", "two hyphens", {"output": "utput=x"}),
        ("#SBATCH -J --hold", "value of --job-name", {"name": "--hold"}),
        ("#SBATCH --account=", "empty value", {}),
        ("#SBATCH --gres=gpu:a100:1 --gres=gpu:2", "replaces", {"gpus": 2}),
        ("#SBATCH --gres=gpu:1,gpu:2", "replaces", {"gpus": 2}),
        ("#SBATCH --gres=gpu:2 --gpus-per-node=1", "--gres overrides", {"gpus": 2}),
        ("#SBATCH --requeue --no-requeue", "overrides", {"requeue": False}),
        ("#SBATCH --gres=lscratch:10,gpu:1", '"lscratch:10" has no effect', {"gpus": 1}),
        ("#SBATCH --segment 2", "--segment has no effect", {}),
        ("#SBATCH --exclusive=user", "has no effect", {}),
        ("#SBATCH --mail-type=END,ABORT", '"ABORT"', {"mail_type": "END"}),
        ("#SBATCH -d 1,2?3", "mixes", {"dependency": "afterany:1?afterany:2?afterany:3"}),
    ],
)
def test_what_slurm_passes_over_in_silence_gets_a_warning(
    header: str, warning: str, options: Options
) -> None:
    script = read(header)
    [sentence] = script.warnings
    assert sentence.startswith("Line 2: ")
    assert warning in sentence
    assert script.options == options


def test_a_late_directive_is_told_which_command_ended_the_header() -> None:
    script = read("\nmodule load gcc\n#SBATCH -c 2\n#PBS -N late")
    assert script.options == {}
    assert [sentence[:7] for sentence in script.warnings] == ["Line 4:", "Line 5:"]
    assert "on line 3" in script.warnings[0]


def test_a_late_interpreter_line_gets_a_warning() -> None:
    [warning] = read_script("# fit the model\n#!/usr/bin/python3\nprint(1)\n").warnings
    assert warning.startswith("Line 2: A #! line counts only at the top")


@pytest.mark.parametrize(
    "line",
    [
        "##SBATCH -c 2",
        "# #SBATCH -c 2",
        "# sbatch --array=1-3 job.sh",
        "sbatch --hold next.sh",
        "# SBATCH options follow",
        "#SLURM settings",
        "#PBS_O_WORKDIR is set",
        "#$HOME",
    ],
)
def test_comments_and_commands_get_no_warning(line: str) -> None:
    script = read(line)
    assert (script.options, script.warnings) == ({}, ())


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--partiton=x", "Did you mean --partition?"),
        ("--walltime=1:00:00", "Did you mean --time?"),
        ("--excl", "--exclude or --exclusive"),
        ("-mem=4G", '"--mem=4G"'),
        ("-j name", "Did you mean -J"),
        ("-J two words", "Put quotes"),
        ("-J\n#SBATCH -c 2", "--job-name needs a value"),
        ("--hold=yes", "takes no value"),
        ("--nice 5", "--nice=VALUE"),
        ("-n $N", "Variables are not expanded"),
        ("-N 4-2", "Write 2-4"),
        ("-w n[1-3", "brackets"),
        ("-C a*2", "node count"),
        ("--begin=soon", "not a date or time"),
        ("--signal=USR3", "B:USR1@60"),
        ("--gres=gpu:a100:1,gpu:v100:1", "one type"),
        ("--gres=gpu:a100:1 --gpus=v100:1", "one type"),
        ("hetjob", "heterogeneous"),
    ],
)
def test_a_refusal_names_the_line_and_the_fix(flags: str, advice: str) -> None:
    with pytest.raises(FormatError) as refusal:
        read(f"#SBATCH {flags}")
    assert refusal.value.line == 2
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x" * (MAX_SCRIPT_BYTES + 1), "over 1 MiB"),
        ("é" * (MAX_SCRIPT_BYTES // 2 + 1), "over 1 MiB"),
        ("ls\n\ud800", "Line 2: .*broken character"),
        ("#SBATCH\n" * 1001, "Line 1001: .*1,000 lines"),
        ("#SBATCH -J " + "x" * 300_000, "262,144 characters"),
        ("#SBATCH -J " + "x" * 201, "200 characters"),
        ("#SBATCH -a 1-100000\n" * 21, "Line 21: .*more than 20 times"),
        ("#SBATCH -n " + "9" * 5000, "whole number"),
    ],
    ids=lambda text: ascii(text[:16]),
)
def test_scripts_past_a_limit_are_refused_briefly(text: str, problem: str) -> None:
    with pytest.raises(FormatError, match=problem) as refusal:
        read_script(text)
    assert len(str(refusal.value)) < 250


@pytest.mark.timeout(20)
@pytest.mark.parametrize("filler", ["\r", "\n", " ", " \n", "#", "#!", "# \n", "A"])
def test_the_largest_script_is_read_in_linear_time(filler: str) -> None:
    padding = filler * ((MAX_SCRIPT_BYTES - 100) // len(filler))
    assert read_script(f"#SBATCH -n 2\n{padding}ls").options == {"tasks": 2}


def test_warnings_past_the_limit_are_counted() -> None:
    warnings = read_script("ls\n" + "#SBATCH -c 2\n" * 1050).warnings
    assert (len(warnings), warnings[-1]) == (51, "Warnings not shown: 1,000 more.")


def test_arguments_end_at_the_first_word_that_is_not_an_option() -> None:
    flags = ["--mem", "4G", "-J", "it's #1 $X", "--hint=x", "--array=1,", "job.sh", "-n", "2"]
    assert read_arguments(flags) == (
        {"memory_mb": 4096, "name": "it's #1 $X", "array": "1,"},
        ("--hint has no effect here.",),
        ["job.sh", "-n", "2"],
    )
    assert read_arguments(["-H", "--", "-odd.sh"]) == ({"hold": True}, (), ["-odd.sh"])


def test_a_bad_argument_is_refused_without_a_line() -> None:
    with pytest.raises(FormatError, match=r'^--time: "soon"'):
        read_arguments(["-t", "soon"])


def test_gres_none_on_the_command_line_cancels_the_gpus_of_the_script() -> None:
    flags, _, _ = read_arguments(["--gres=none"])
    assert merge({"gpus": 2}, flags) == {"gpus": 0}


@pytest.mark.parametrize(
    ("base", "override", "merged"),
    [
        ({"memory_mb": 1, "tasks": 2}, {"memory_per_cpu_mb": 3}, {"tasks": 2}),
        ({"gpus": 1, "gpu_type": "a100"}, {"gpus_per_job": 2}, {"gpu_type": "a100"}),
        ({"nodes": 2, "max_nodes": 4}, {"nodes": 8}, {}),
        ({"cpus_per_gpu": 4}, {"cpus_per_task": 2}, {}),
        ({"nodes": 2, "max_nodes": 4}, {"name": "x"}, {"nodes": 2, "max_nodes": 4}),
    ],
)
def test_an_override_displaces_its_rivals(
    base: Options, override: Options, merged: Options
) -> None:
    assert merge(base, override) == merged | override


def test_scripts_with_the_same_directives_share_nothing_else():
    header = "#PBS -S /bin/zsh\n#PBS -N a\n"
    first = read_script(header + "one\n#PBS -N late\n")
    first.options.clear()
    second = read_script(header + "two\n")
    assert (second.text, second.options) == (f"#!/bin/zsh\n{header}two\n", {"name": "a"})
    assert (len(first.warnings), second.warnings) == (1, ())
