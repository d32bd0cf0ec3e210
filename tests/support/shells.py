"""Real interactive shells, in which a test types and presses Tab."""

import functools
import shlex
import subprocess

from local_swarm import FLORET
from terminal import Terminal

STAND_IN = """#!/bin/sh
printf '<<<'; printf '%s|' "$@"; printf '>>>\\n'
"""
COMMANDS = {"bash": "bash --norc -i", "zsh": "zsh -f -i", "fish": "fish --private -i"}
# Each makes Ctrl-T insert every candidate, and sets a prompt that its own echo does not contain.
SET_UP = {
    "bash": r"""bind '"\C-t": insert-completions'; PS1='rea''dy> '""",
    "zsh": "_all() { _main_complete; compstate[insert]=all }; zle -C all complete-word _all; "
    "bindkey '^T' all; unsetopt auto_list; PS1='rea''dy> '",
    "fish": r"bind \ct 'commandline -rt -- (complete -C | string split -f1 \t | string escape | "
    r"""string join " ")" "'; set fish_autosuggestion_enabled 0; """
    "function fish_prompt; echo 'rea''dy> '; end",
}
INSTALLED = {
    "bash": "bash-completion/completions/floret",
    "zsh": "zsh/site-functions/_floret",
    "fish": "fish/vendor_completions.d/floret.fish",
}
LOAD_INSTALLED = {
    # The bash-completion package sources the file from a function.
    "bash": f"load() {{ source $XDG_DATA_DIRS/{INSTALLED['bash']}; }}; load",
    "zsh": "fpath+=$XDG_DATA_DIRS/zsh/site-functions; autoload -Uz compinit; compinit -u -D",
    "fish": "true",
}


@functools.cache
def script_for(shell):
    return subprocess.check_output([FLORET, "completion", shell], text=True)


class Shell:
    """Its `floret` only prints its arguments. It works in `folder`, which is also its home."""

    def __init__(self, name, folder, private, installed):
        script = private / (INSTALLED[name] if installed else "script")
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text(script_for(name))
        (private / "floret").write_text(STAND_IN)
        (private / "floret").chmod(0o755)
        # Without this folder, fish starts to index the manual pages.
        (private / "state/fish/generated_completions").mkdir(parents=True)
        environment = {
            "PATH": f"{private}:/usr/bin:/bin",
            "HOME": str(folder),
            "TERM": "xterm" if name == "zsh" else "dumb",
            "LANG": "C.UTF-8",
            "HISTFILE": "",
            "INPUTRC": "/dev/null",
            "XDG_DATA_DIRS": str(private),
            **{f"XDG_{kind}_HOME": str(private / "state") for kind in ("DATA", "CONFIG", "CACHE")},
        }
        self._terminal = Terminal(COMMANDS[name].split(), environment)
        load = LOAD_INSTALLED[name] if installed else f"source {shlex.quote(str(script))}"
        self._terminal.type(f"cd; {load}; {SET_UP[name]}\n")
        self._terminal.read_until("ready> ")

    def close(self):
        self._terminal.close()

    def run(self, keys):
        """The arguments that `floret` gets after these keys and Enter."""
        self._terminal.type(keys + "\n")
        self._terminal.read_until("<<<")
        words = self._terminal.read_until(">>>").split("|")[:-1]
        self._terminal.read_until("ready> ")
        return words

    def offers(self, line):
        """Every candidate for the last word, or that word if there is none."""
        before = len(shlex.split(line + "x")) - 2
        return {word for word in self.run(line + "\x14")[before:] if word}
