"""Start a script as `python train.py ARGS…`, with a part of mlhw inside it, and end it with all that it started."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from mlhw.engine.script import landlock
from mlhw.engine.script.free_folders import compiler_cache, free_folders
from mlhw.engine.script.inside import channel
from mlhw.engine.script.inside.files.overlay import CHANGED
from mlhw.engine.script.reports import ReportReader
from mlhw.errors import InputError
from mlhw.machine.processes import LAST_LINES, kill_tree, last_lines
from mlhw.machine.scratch import scratch_folder
from mlhw.safe_text import last_line
from mlhw.spec import Script

_STARTUP = Path(channel.__file__).with_name("startup")
_CHECK = "import sys; print('ready' if 'mlhw.engine.script.inside.boot' in sys.modules else sys.version.split()[0])"
_CHECK_S = 60
# Its input ends when the engine dies. The supervisor would end the group too, but may have been killed with it.
_GUARD = ("/bin/sh", "-c", "read _; kill -s KILL 0")


class ScriptProcess(AbstractContextManager["ScriptProcess"]):
    """A running script. In each of its Python processes, `plugin.install(settings)` is called once torch is imported.

    With `protect`, what it writes goes to a scratch folder, which is deleted at the end. Its output goes to `output`.
    With a `run_id`, its reports can be found after this process was killed.
    """

    def __init__(
        self,
        script: Script,
        *,
        plugin: str,
        settings: Mapping[str, Any],
        environment: Mapping[str, str],
        output: Path | None = None,
        protect: bool = True,
        run_id: str = "",
    ) -> None:
        self.script = script
        self.enforced = False  # whether the kernel, too, keeps it from writing to the user's files
        self._folder = os.path.realpath(script.folder or ".")
        if not Path(self._folder).is_dir():
            raise InputError(f"The script's folder {script.folder} does not exist on this machine.")
        with ExitStack() as stack:
            self.scratch = stack.enter_context(scratch_folder(run_id))
            if os.getsid(0) == os.getpid():  # as in an engine, whose session holds only what it started
                guard = stack.enter_context(subprocess.Popen(_GUARD, stdin=subprocess.PIPE))
                stack.callback(guard.kill)
            self.reports = ReportReader(stack.enter_context((self.scratch / channel.REPORTS).open("w+b")))
            self._output_path = output or self.scratch / "output.txt"
            self._output_path.parent.mkdir(parents=True, exist_ok=True)
            self._output = stack.enter_context(self._output_path.open("ab"))
            variables = self._protecting(environment) if protect else dict(environment)
            free = free_folders(variables, self._folder) if protect else None
            given = {"scratch": str(self.scratch), "folder": self._folder, "free_folders": free, "group": os.getpgrp()}
            variables[channel.VARIABLE] = json.dumps({**given, "plugin": plugin, "settings": dict(settings)})
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), variables.get("PYTHONPATH")]))
            variables |= {"PYTHONUNBUFFERED": "1", "PWD": self._folder}
            self._check_interpreter(variables)
            with ThreadPoolExecutor(1) as thread:  # the restriction stays with the thread that asks for it
                self._process = thread.submit(self._start, variables, free).result()
            self._cleanup = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._cleanup.close()

    def stop(self) -> None:
        """Kill it and its descendants. None of its own handlers runs, so none saves a half-trained model."""
        if self._process.returncode is None:
            kill_tree(self._process.pid)
            self._process.wait()

    def status(self) -> int | None:
        """Its exit status, or minus the signal that ended it. None while it runs."""
        return self._process.poll()

    def written_files(self) -> list[str]:
        """The names of the files that it has written, as far as they went to the scratch folder."""
        return sorted({name for _, _, files in os.walk(self.scratch / CHANGED) for name in files})

    def output_bytes(self) -> int:
        return os.fstat(self._output.fileno()).st_size

    def last_lines(self, count: int = LAST_LINES) -> str:
        return last_lines(self._output_path, count)

    @property
    def _python(self) -> str:
        return self.script.python or sys.executable

    def _protecting(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The environment with a temporary folder of its own, in which what the user staged in TMPDIR is still seen."""
        temporary = self.scratch / "tmp"
        temporary.mkdir()
        with suppress(KeyError, OSError):
            for staged in Path(environment["TMPDIR"]).iterdir():
                (temporary / staged.name).symlink_to(staged.absolute())
        return {**environment, "TMPDIR": str(temporary), "TORCHINDUCTOR_CACHE_DIR": compiler_cache(environment)}

    def _check_interpreter(self, variables: Mapping[str, str]) -> None:
        """Refuse an interpreter that would run the script without us, and so with the user's files unprotected."""
        try:
            asked = subprocess.run(
                [self._python, "-c", _CHECK],
                env=variables,
                cwd=self.scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_CHECK_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"The interpreter {self._python} cannot be started: {error}. Check --python.") from None
        if b"ready" not in asked.stdout.split():
            said = last_line((asked.stdout + asked.stderr).decode(errors="replace"))[:200]
            raise InputError(
                f"mlhw cannot get into {self._python}, which answered {said!r}. "
                "--python needs Python 3.9 or later, which reads PYTHONPATH."
            )

    def _start(self, variables: Mapping[str, str], free: list[str] | None) -> subprocess.Popen[bytes]:
        if free is not None:
            self.enforced = landlock.allow_writes_only_in([str(self.scratch), *free])
        return subprocess.Popen(
            [self._python, *self.script.words],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=variables,
            cwd=self._folder,
        )
