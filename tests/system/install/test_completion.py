"""The programs' completion scripts, by pressing keys in a real bash."""

import re
import subprocess

import pytest
from harness import BIN, PATIENCE_S, environment, run
from installed import PROGRAMS, output_of

pytestmark = pytest.mark.slow
SCRIPTS = BIN.parent / "bash-completion"
TAB, INSERT_ALL = "\t", "\x1b*"
SHOW_LINE = r"""bind -x '"\C-t": echo "$READLINE_LINE"; READLINE_LINE='"""


@pytest.fixture
def press(tmp_path):
    """Gives the command line after some keys, in a folder with a few files."""
    (tmp_path / "work dir").mkdir()
    (tmp_path / "weights.pt").touch()
    (tmp_path / "job.json").touch()

    def line_after(keys, setup=":"):
        typed = f"source {SCRIPTS / keys.split()[0]}; {SHOW_LINE}; {setup}\n{keys}\x14\n"
        result = subprocess.run(
            ["bash", "--norc", "-i"],
            input=typed,
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=environment(INPUTRC="/dev/null", HISTFILE="", TERM="xterm"),
            start_new_session=True,  # away from the terminal that runs the tests
            timeout=PATIENCE_S,
        )
        assert not re.search("bash: (?!cannot set terminal|no job control)", result.stderr)
        return result.stdout.removesuffix("\n")

    return line_after


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("elastic-agent --work", "-dir "),
        ("elastic-agent --nodes 2:8 job.json --heart", "beat-timeout "),
        ("elastic-agent --nproc_per_node 2 -t 3 --heart", "beat-timeout "),
        ("elastic-agent --nodes=2:8 j", "ob.json "),
        ("elastic-agent --work-dir w", r"ork\ dir/"),
        ("elastic-agent --work-dir=w", r"ork\ dir/"),
        (r"elastic-agent --work-dir work\ dir --heart", "beat-timeout "),
        ("elastic-agent --load we", "ights.pt "),
        ("elastic-agent --nodes j", ""),
        ("elastic-agent --unknown=j", ""),
        ("elastic-agent train.py --heart", ""),  # it would be the script's option
        ("elastic-agent train.py we", "ights.pt "),
        ("elastic-train -- --work", ""),
        ("elastic-train --device cu", "da "),
        ("elastic-train --device=cu", "da "),
        ("elastic-ckpt ex", "port "),
        ("elastic-ckpt --key list ex", "port "),
        ("elastic-ckpt j", ""),
        ("elastic-ckpt export we", "ights.pt "),
        ("elastic-ckpt export --opt", "imizer "),
        ("elastic-ckpt inspect --opt", ""),
    ],
)
def test_tab(press, typed, added):
    assert press(typed + TAB) == typed + added


def test_a_value_keeps_its_option_where_equals_breaks_no_word(press):
    line = press("elastic-train --device=cu" + TAB, setup="COMP_WORDBREAKS=' '")
    assert line == "elastic-train --device=cuda "


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_offers_every_subcommand_and_option_in_the_help(press, program):
    usage, options = run(program, "--help").stdout.split("\nOptions:\n")
    subcommands = set(
        re.findall(rf"^  {program} (?:\[options\] )?([a-z][a-z-]*)", usage, re.MULTILINE)
    )
    if subcommands:
        assert set(press(f"{program} {INSERT_ALL}").split()[1:]) == subcommands
    lines = [press(f"{program} {word} --{INSERT_ALL}") for word in subcommands or [""]]
    offered = {word for line in lines for word in line.split() if word.startswith("--")}
    described = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", options, re.MULTILINE))
    assert offered == described - {"--bash-completion"}


@pytest.mark.needs("shellcheck")
def test_shellcheck_accepts_them():
    output_of("shellcheck", "--shell=bash", *(SCRIPTS / program for program in PROGRAMS))
