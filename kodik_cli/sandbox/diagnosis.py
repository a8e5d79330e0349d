"""Why a better back end does not work here, and how to mend that."""

import os
import subprocess
import sys
from pathlib import Path

from kodik_cli.processes.programs import system_program

_KERNEL_SETTINGS = Path("/proc/sys")
_APPARMOR = (
    "AppArmor keeps bubblewrap from making user namespaces, as it does by default since Ubuntu "
    "24.04. To allow it, run `sudo apt install apparmor-profiles`, `sudo cp "
    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/` and "
    "`sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`."
)
# Each setting, the value that stops bubblewrap, and one that does not.
_SWITCHES = (
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


def why_not_bubblewrap() -> str:
    bwrap = system_program("bwrap")
    is_restricted = _setting("kernel.apparmor_restrict_unprivileged_userns") == "1"
    if not os.path.exists(bwrap):
        then = f" {_APPARMOR}" if is_restricted else ""
        return f"bubblewrap is not installed; your system's package has that name.{then}"
    trial = [bwrap, "--ro-bind", "/", "/", "--proc", "/proc", "--unshare-pid", "--unshare-net"]
    ran = subprocess.run([*trial, "/bin/sh", "-c", ":"], capture_output=True, env={}, check=False)
    if ran.returncode == 0:
        return ""
    said = f'bubblewrap fails with "{" ".join(ran.stderr.decode(errors="replace").split())}".'
    if is_restricted:
        return f"{said} {_APPARMOR}"
    for name, off, on in _SWITCHES:
        if _setting(name) == off:
            return f"{said} User namespaces are off; `sudo sysctl {name}={on}` switches them on."
    return f"{said} It needs namespaces, which a container usually forbids."


def why_no_sandbox() -> str:
    from kodik_cli.sandbox.probe import find_fault
    from kodik_cli.sandbox.srt import Srt, srt_program

    reasons = [why_not_bubblewrap()] if sys.platform == "linux" else []
    if os.access(srt_program(), os.X_OK):
        fault = find_fault(Srt)
        reasons.append(fault and f"srt failed its probe: {fault}")
    else:
        reasons.append(
            "srt was not found: run `npm install -g @anthropic-ai/sandbox-runtime`, and set "
            "KODIK_SRT to its path unless that is in a system folder."
        )
    return " ".join(filter(None, reasons))


def _setting(name: str) -> str:
    try:
        return (_KERNEL_SETTINGS / name.replace(".", "/")).read_text().strip()
    except OSError:
        return ""
