"""`completion`, and the hidden command that its scripts call at each press of Tab."""

from enum import StrEnum
from typing import Annotated

import typer

from app.cli.submit_commands import Unparsed

# Each passes the line up to the cursor, and reads a value, a tab and a remark on each line.
_SCRIPTS = {
    "bash": r"""_fairgate() {
  local value remark
  COMPREPLY=()
  while IFS=$'\t' read -r value remark; do
    # Inside an open quote, bash closes it and would keep our backslashes.
    [[ ${COMP_LINE:COMP_POINT-${#2}-1:1} == [\'\"] ]] || printf -v value %q "$value"
    COMPREPLY+=("${value//\\,/,}")
  done < <("$1" complete-line "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null)
}
complete -o default -F _fairgate fairgate""",
    "zsh": r"""#compdef fairgate
_fairgate() {
  local value remark
  local -a offers
  "${words[1]}" complete-line "${words[1,CURRENT-1]} $QIPREFIX$PREFIX" 2>/dev/null |
    while IFS=$'\t' read -r value remark; do
      offers+=("${${value//\\/\\\\}//:/\\:}${remark:+:$remark}")
    done
  _describe fairgate offers || _files
}
if [[ ${funcstack[1]} == _fairgate ]]; then _fairgate "$@"; else compdef _fairgate fairgate; fi""",
    "fish": r"""function __fairgate_offers
    set -l line (commandline -cp | string collect)
    set -g __fairgate_offered (fairgate complete-line $line 2>/dev/null)
    set -q __fairgate_offered[1]
end
complete -c fairgate -f -n __fairgate_offers -a '$__fairgate_offered'""",
}


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def register(cli: typer.Typer) -> None:
    cli.command()(completion)
    cli.command(cls=Unparsed, hidden=True)(complete_line)


def completion(shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print the script that makes Tab complete commands, flags, partitions and your job ids.

    \b
    bash, in ~/.bashrc:  source <(fairgate completion bash)
    zsh, after compinit: source <(fairgate completion zsh)
    fish, once:          fairgate completion fish > ~/.config/fish/completions/fairgate.fish
    """
    print(_SCRIPTS[shell])


def complete_line(context: typer.Context) -> None:
    """Takes a command line and, from bash, the end of it that an answer will replace."""
    from app.cli import offers  # no other command needs it

    line, *replaced = context.args or [""]
    words = offers.words_of(line)
    # Bash starts a new word after = and :, as in --partition=gpu and slurm:42.
    kept = len(words[-1]) - len(offers.words_of(replaced[0])[-1]) if replaced else 0
    kept = kept if words[-1][:kept].endswith(("=", ":")) else 0
    for value, remark in offers.offers(context.find_root(), words[1:] or [""]).items():
        print(f"{value[kept:]}\t{remark}")
