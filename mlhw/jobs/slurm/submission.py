"""Write and submit the job array through submitit.

Its usual job unpickles a function, ignores SIGTERM and requeues itself. Ours is a plain command line, given through
the hooks that submitit's executors are built on.
"""

import io
import os
import shlex
import sys
import threading
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from submitit.core.utils import FailedJobError, FailedSubmissionError
from submitit.slurm.slurm import SlurmExecutor

from mlhw import paths
from mlhw.errors import InputError
from mlhw.jobs.engine_process import SECRETS
from mlhw.jobs.slurm import client
from mlhw.jobs.slurm.options import SlurmOptions

# The job has no use for the secrets, and the rest describe the login node or an allocation that we are inside.
_NOT_INHERITED = (
    *(*SECRETS, "CUDA_VISIBLE_DEVICES", "SLURM_CLUSTERS", "SBATCH_WAIT"),
    *("SLURM_CPUS_PER_TASK", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPU_BIND"),
)
_printing = threading.Lock()


class _Executor(SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 2  # a script can be written where Slurm is not installed

    def script(self, command: str) -> str:
        return self._make_submission_file_text(command, "")

    def submit_command(self, command: str) -> str:
        return self._submit_command(command).job_id

    def _make_submission_file_text(self, command: str, uid: str) -> str:
        lines = super()._make_submission_file_text(command, uid).splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith(("#SBATCH --signal=", "export SUBMITIT_")))

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        # SBATCH_* variables outrank a script's directives, and only the command line outranks them.
        directives = [line for line in self.script("").splitlines() if line.startswith("#SBATCH ")]
        flags = [shlex.split(line.removeprefix("#SBATCH "))[0] for line in directives]
        return ["env", *(f"--unset={name}" for name in _NOT_INHERITED), "sbatch", *flags, str(submission_file_path)]


def script(name: str, tasks: Sequence[str], options: SlurmOptions, *, study: str, before: Sequence[str] = ()) -> str:
    """A script to submit by hand, whose `tasks` are specs as JSON. Its output goes to the folder it is sent from."""
    executor = _executor(name, len(tasks), options, Path.cwd(), "mlhw-%A_%a.out")
    return executor.script("\n".join([*(f"# {line}" for line in before), _command(tasks, study)]))


def submit(name: str, run_ids: Sequence[str], options: SlurmOptions, folder: Path) -> str:
    """Submit a job array and return its id. Task N runs the Nth run, and prints to `output_file(folder, N)`."""
    output = str(output_file(Path(str(folder).replace("%", "%%")), "%a"))
    executor = _executor(name, len(run_ids), options, folder, output)
    try:
        with _printing, redirect_stderr(io.StringIO()):  # submitit prints the error that it raises
            return executor.submit_command(_command(run_ids))
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"Slurm refused the study, and nothing was queued: {client.own_words(str(error))}") from None


def output_file(folder: Path, task: int | str) -> Path:
    return folder / f"{task}.out"


def _executor(name: str, n_tasks: int, options: SlurmOptions, folder: Path, output: str) -> _Executor:
    extra = {}
    for option in options.extra:
        key, _, value = option.partition("=")
        extra[key.replace("-", "_")] = value or True  # submitit writes True as a bare flag
    own_gpus = any(key.startswith(("gres", "gpus")) and not key.endswith("flags") for key in extra)
    parameters: dict[str, Any] = {
        "job_name": name,
        "partition": options.partition,
        "account": options.account,
        "qos": options.qos,
        "cpus_per_task": options.cpus,
        "gres": f"gpu:{options.gpus}" if options.gpus and not own_gpus else None,
        "mem": options.memory,
        "exclusive": options.exclusive or None,
        "wckey": None,
        "stderr_to_stdout": True,
        "use_srun": False,
        "additional_parameters": {
            **extra,
            # Tasks start in order, so one at a time keeps the repeats interleaved as the plan has them.
            "array": f"0-{n_tasks - 1}%{options.parallel}",
            "time": options.time,
            "output": output,
            "ntasks": 1,
            "no_requeue": True,
        },
    }
    executor = _Executor(folder)
    executor.update_parameters(**parameters)
    return executor


def _command(tasks: Sequence[str], study: str | None = None) -> str:
    """The body of the batch script, which runs the task at the array's index."""
    settings = {"MLHW_HOME": str(paths.home()), "MLHW_MACHINE": os.environ.get("MLHW_MACHINE")}
    lines = [f"export {name}={shlex.quote(value)}" for name, value in settings.items() if value]
    lines.append("unset OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS  # threads follow the job's cores")
    arguments = '"${RUNS[$SLURM_ARRAY_TASK_ID]}"'
    if study:
        lines.append(f"STUDY={shlex.quote(study)}")
        arguments += ' "$STUDY"'
    lines += ["RUNS=(", *(f"  {shlex.quote(task)}" for task in tasks), ")"]
    python = shlex.join([sys.executable, "-P", "-m", "mlhw.jobs.slurm.task"])
    return "\n".join([*lines, f"exec {python} {arguments}"])
