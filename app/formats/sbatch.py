"""sbatch's options, from #SBATCH lines or a command line, read the way that getopt does."""

from collections import deque

from app.formats.errors import FormatError
from app.formats.messages import shown
from app.formats.reading import Reading
from app.formats.sbatch_options import LONG, SHORT, Option, Takes, abbreviated_by, find_long
from app.formats.words import ANY_DASH, Word, hyphenated


def read_directives(words: deque[Word], reading: Reading) -> None:
    read_flags(words, reading)
    if words:
        raise FormatError(_about_stray(words[0], reading), line=words[0].line)


def read_flags(words: deque[Word], reading: Reading) -> None:
    """Take options from the front of `words`, up to the first word that is not one."""
    while words and len(words[0].text) > 1 and words[0].text.startswith(ANY_DASH):
        word = _mended(words.popleft())
        if word.text == "--":
            break
        if word.text.startswith("--"):
            _read_long(word, words, reading)
        else:
            _read_letters(word, words, reading)
    # Slurm applies --gres after --gpus-per-node, whichever was written first.
    if "--gres" in reading.settings:
        reading.settings["--gres"] = reading.settings.pop("--gres")


def _mended(word: Word) -> Word:
    """Undo pasting, which turns one hyphen or two into the same dash."""
    if word.text.isascii():
        return word
    name, equals, value = word.text.partition("=")
    bare = hyphenated(name).lstrip("-")
    dashes = name[: len(name) - len(bare)]
    known = bare in LONG or (len(bare) > 2 and len(abbreviated_by(bare)) == 1)
    if len(dashes) > 1 or (dashes != "-" and (known or bare[:1] not in SHORT or equals)):
        return Word(f"--{bare}{equals}{value}", word.line)
    return Word("-" + word.text[1:], word.line)


def _read_long(word: Word, words: deque[Word], reading: Reading) -> None:
    name, equals, value = word.text[2:].partition("=")
    option = find_long(name, word.line)
    if equals and option.takes is Takes.NOTHING:
        raise FormatError(
            f"{option.name} takes no value. Remove {shown('=' + value)}.", line=word.line
        )
    _read_option(option, value if equals else None, word.line, words, reading)


def _read_letters(word: Word, words: deque[Word], reading: Reading) -> None:
    _check_for_missing_dash(word, reading)
    for position, letter in enumerate(word.text[1:], start=2):
        option = SHORT.get(letter)
        if option is None:
            other_case = SHORT.get(letter.swapcase())
            raise FormatError(
                f"{shown('-' + letter)} is not an sbatch option. "
                + (
                    f"Did you mean -{letter.swapcase()} ({other_case.name})?"
                    if other_case
                    else "Check its spelling, or remove it."
                ),
                line=word.line,
            )
        if option.takes is not Takes.NOTHING:
            attached = word.text[position:]
            value = _without_equals(option, attached, word.line, reading) if attached else None
            _read_option(option, value, word.line, words, reading)
            return
        _read_option(option, None, word.line, words, reading)


def _check_for_missing_dash(word: Word, reading: Reading) -> None:
    if word.text[1:].partition("=")[0] not in LONG:
        return
    question = f"Did you mean {shown('-' + word.text)}, with two hyphens?"
    # Any text makes a file name, so Slurm accepts these two and refuses the others.
    if word.text[1] not in "oe":
        raise FormatError(f"{shown(word.text)} is not an sbatch option. {question}", line=word.line)
    reading.warnings.add(
        word.line, f"This is read as {word.text[:2]} {shown(word.text[2:])}. {question}"
    )


def _without_equals(option: Option, value: str, line: int | None, reading: Reading) -> str:
    """The value from `-t=10` or `--time =10`, where getopt makes the = a part of it."""
    if not value.startswith("="):
        return value
    if option.takes is not Takes.TEXT or value == "=":
        return value[1:]
    reading.warnings.add(
        line,
        f"The = is part of the value {shown(value)}. Write {option.name}=VALUE, without spaces.",
    )
    return value


def _read_option(
    option: Option, attached: str | None, line: int | None, words: deque[Word], reading: Reading
) -> None:
    if option.takes in (Takes.NOTHING, Takes.OPTIONAL):
        reading.read(option.name, attached or "", line, option.read)
        return
    value = _next_value(option, line, words, reading) if attached is None else attached
    if line is not None:
        value = _rejoined(option, value, line, words)
    if value and option.name == "--mail-type":
        reading.add(option.name, value, line, option.read)
    elif value or option.takes is Takes.QUANTITY:
        reading.read(option.name, value, line, option.read)
    else:
        reading.warnings.add(line, f"{option.name} has an empty value, so it asks for nothing.")
        reading.read(option.name, value, line, lambda text, warn: {})


def _next_value(option: Option, line: int | None, words: deque[Word], reading: Reading) -> str:
    # Slurm joins all directives into one list, so a value may stand on the next line.
    if not words or (words[0].line != line and words[0].text.startswith(ANY_DASH)):
        raise FormatError(f"{option.name} needs a value. Write {option.name}=VALUE.", line=line)
    value = words.popleft().text
    if value.startswith("--") and option.takes is not Takes.QUANTITY:
        reading.warnings.add(
            line, f"{shown(value)} is taken as the value of {option.name}, not as an option."
        )
    return _without_equals(option, value, line, reading)


def _rejoined(option: Option, value: str, line: int, words: deque[Word]) -> str:
    """Take back what a stray space split off: `--time= 10`, `--mem=4 G`, `--array=1, 2, 3`."""
    parts = [value]
    while words and words[0].line == line and not words[0].text.startswith(ANY_DASH):
        following = words[0].text
        in_list = parts[-1].endswith(",") or following.startswith(",")
        if not parts[-1] or (in_list and option.takes is Takes.VALUE):
            parts.append(following)
        elif option.takes is Takes.QUANTITY and following[0].isalnum() and "=" not in following:
            parts.append(" " + following)
        else:
            break
        words.popleft()
    return "".join(parts)


def _about_stray(word: Word, reading: Reading) -> str:
    if word.text in ("hetjob", "packjob"):
        return f"{word.text} starts a heterogeneous job, which is not supported. Submit its parts."
    problem = f"{shown(word.text)} is not an option or the value of one."
    if word.text.partition("=")[0] in LONG:
        return f"{problem} Did you mean {shown('--' + word.text)}?"
    if word.text.startswith(ANY_DASH):
        return f"{problem} Remove the hyphens that stand alone."
    last = next((s for s in reversed(reading.settings.values()) if s.line == word.line), None)
    if last is None:
        return f"{problem} Write #SBATCH --option=value, or start a comment with ##."
    if not last.text:
        return f"{problem} Remove it, or attach it with =, as in {last.option}=VALUE."
    return f"{problem} Put quotes around a value with spaces, and # before a comment."
