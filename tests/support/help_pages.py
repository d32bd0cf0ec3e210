"""What `floret --help` says of every command."""

import functools
import re
import subprocess
from dataclasses import dataclass

from local_swarm import FLORET


@dataclass
class HelpPage:
    command: str
    text: str

    def section(self, title):
        found = re.search(rf"^{title}:\n((?:.+\n)+)", self.text, re.M)
        return found[1] if found else ""

    @property
    def subcommands(self):
        return re.findall(r"^  (\S+)", self.section("Subcommands"), re.M)

    @property
    def flags(self):
        """Each one's placeholder, which is empty if it takes no value."""
        pattern = r"^  (?:-\w,)?(--[\w-]+)(?: (?!Needs:|Excludes:)(\S+))?"
        return dict(re.findall(pattern, self.section("Options"), re.M))

    @property
    def examples(self):
        return re.findall(r"^  ([^#].*)", self.section("Examples"), re.M)


@functools.cache
def help_pages():
    """By command, from "floret" to "floret cluster down"."""
    pages = {}
    commands = ["floret"]
    for command in commands:
        text = subprocess.check_output([FLORET, *command.split()[1:], "--help"], text=True)
        pages[command] = HelpPage(command, text)
        commands += [f"{command} {name}" for name in pages[command].subcommands]
    return pages
