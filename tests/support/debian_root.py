"""A bare Debian 12 in a folder, with one ordinary user, which sees only what it is given."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from local_swarm import PATIENCE, wait_for

AS_ROOT = [] if os.geteuid() == 0 else ["sudo"]
HOME = "/home/user"
LONGEST_SCRIPT = 1800


def as_root(*command):
    subprocess.run([*AS_ROOT, *command], check=True)


def outside_settings():
    """What apt and pip need to reach their packages as this machine does."""
    dump = subprocess.check_output(["apt-config", "dump", "Acquire"], text=True).splitlines()
    apt = [line for line in dump if "Proxy" in line or "Check-" in line]
    names = ["PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT", "http_proxy", "https_proxy", "no_proxy"]
    return apt, {name: os.environ[name] for name in names if name in os.environ}


def bootstrap(folder, packages=("dbus", "sudo", "systemd-sysv")):
    apt, _ = outside_settings()
    apt += ['APT::Get::Assume-Yes "true"', 'APT::Install-Recommends "false"']
    as_root(
        *["mmdebstrap", "--quiet", "--variant=apt", f"--include={','.join(packages)}"],
        *[f"--aptopt={option}" for option in apt],
        '--customize-hook=chroot "$1" useradd --create-home user',
        '--customize-hook=echo "user ALL=(ALL) NOPASSWD: ALL" >"$1/etc/sudoers.d/user"',
        '--customize-hook=echo "127.0.0.1 localhost bare" >"$1/etc/hosts"',
        '--customize-hook=echo bare >"$1/etc/hostname"',
        *["bookworm", folder],
    )


def run_script(prefix, script, variables, patience=LONGEST_SCRIPT):
    """Returns what it printed, without waiting for what it left in the background."""
    settings = [f"{name}={value}" for name, value in variables.items()]
    user = ["/usr/sbin/runuser", "--user=user", "--", "env", "-i", f"--chdir={HOME}"]
    shell = [f"HOME={HOME}", "PATH=/usr/bin:/bin", *settings, "bash", "-euo", "pipefail", "-c"]
    with tempfile.TemporaryFile("a+") as output, tempfile.TemporaryFile("a+") as errors:
        result = subprocess.run(
            [*AS_ROOT, *prefix, *user, *shell, script],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            timeout=patience,
        )
        output.seek(0)
        errors.seek(0)
        printed = output.read()
        assert result.returncode == 0, f"{script}\n{printed[-3000:]}\n{errors.read()[-3000:]}"
    return printed


class DebianRoot:
    """Installing has the network but no services; `booted` has systemd, and loopback alone."""

    def __init__(self, bare, folder, shown):
        """`shown` maps paths in the root to files or folders outside, which it may read."""
        as_root("cp", "--archive", bare, folder)
        shown = {**shown, "/srv/authorities.crt": "/etc/ssl/certs/ca-certificates.crt"}
        self._nspawn = [
            *["systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--console=pipe"],
            *[f"--directory={folder}", "--hostname=bare", "--link-journal=no"],
            *[f"--bind-ro={outside}:{inside}" for inside, outside in shown.items()],
        ]
        self.install("sudo apt-get update")

    def install(self, script, patience=LONGEST_SCRIPT, **variables):
        # Its /tmp is in memory, and too small for PyTorch's wheels.
        variables |= {"TMPDIR": "/var/tmp", "PIP_CERT": "/srv/authorities.crt"}
        variables |= outside_settings()[1]
        return run_script(
            [*self._nspawn, "--resolv-conf=replace-host"], script, variables, patience
        )

    @contextlib.contextmanager
    def booted(self):
        """Gives a function that runs a script there."""
        command = [*AS_ROOT, *self._nspawn, "--boot", "--private-network"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, stdin=quiet, stdout=quiet) as container:
            try:
                init = wait_for("the root's systemd", lambda: systemd_under(container.pid))
                enter = [shutil.which("nsenter"), f"--target={init}", "--all"]

                def run(script, **variables):
                    return run_script(enter, script, variables)

                state = "systemctl is-system-running || true"
                wait_for("the boot", lambda: run(state).strip() in ("running", "degraded"))
                yield run
            finally:
                container.terminate()
                container.wait(PATIENCE)


def systemd_under(ancestor):
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{ancestor}/task/{ancestor}/children").read_text().split():
            if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                return child
            if found := systemd_under(child):
                return found
    return None
