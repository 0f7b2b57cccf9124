"""Write a notebook that runs a study plan on Google Colab and saves its runs as a bundle."""

import json
import re
from collections.abc import Callable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mlhw import __version__, datasets
from mlhw.datasets import library
from mlhw.errors import InputError
from mlhw.lab.exchange import carried_scripts
from mlhw.lab.exchange.wheels import wheel, wheel_name
from mlhw.lab.studies.plans import plan_runs, study_id
from mlhw.lab.studies.study_files import study_toml
from mlhw.paths import shipped_toml, write_atomically
from mlhw.spec import RunSpec, Study
from mlhw.workloads import is_users_code
from mlhw.workloads.scripts import launcher_of
from mlhw.workloads.titles import short_name

Files = dict[str, Callable[[], str | bytes]]  # by name, each with the function that makes its content

_LAUNCHERS_RANKS = re.compile(r"--(?:nproc[-_]per[-_]node|num[-_]processes)[ =]([0-9]{1,6})")


def files(plan: Study, git_url: str | None, *, gpu_only: bool = False) -> Files:
    """The plan's notebook, and the files for which it asks."""
    text = notebook(plan, git_url, gpu_only=gpu_only)
    found: Files = {f"{file_stem(plan)}.ipynb": lambda: text}
    if not git_url:
        found[wheel_name()] = lambda: wheel().content
    carried = carried_scripts.carry(plan)
    if carried.files:
        found[script_archive_name(plan)] = lambda: carried_scripts.archive(carried)
    return found


def notebook(plan: Study, git_url: str | None = None, *, gpu_only: bool = False) -> str:
    """The text of an .ipynb file. It installs mlhw from `git_url`, or else asks for the file that `wheel()` gives."""
    plan_runs(plan)  # a plan that is too large is refused here, not there
    if git_url and git_url.strip():
        source, upload = _pip_address(git_url), ""
    else:
        source, upload = wheel_name(), f" When asked, upload `{wheel_name()}`, which came with this notebook."
    own_files: dict[str, str] = {}
    carried = carried_scripts.carry(plan)
    portable = plan.but(experiments=[_portable(job, own_files) for job in carried.plan.experiments])
    # Ranks need a GPU each, and Colab has one.
    several_ranks = any(nproc > 1 for nproc in plan.nprocs) or any(map(_has_several_ranks, plan.experiments))
    devices = ["cpu"] if several_ranks else ["cuda" if gpu_only else "all"]
    plan_lines = "".join(f"    {line!r}\n" for line in study_toml(portable).splitlines(keepends=True))
    settings = (
        f"SOURCE = {source!r}  # a wheel, or git+https://HOST/REPOSITORY@COMMIT\n"
        f"VERSION = {__version__!r}\n"
        f"DEVICES = {devices!r}  # 'all' is the CPU and the GPU; ['cuda'] leaves out the slow CPU runs\n"
        f"OWN_FILES = {own_files!r}\n"
        f"STUDY = {study_id(plan)!r}\n"
        f"BUNDLE = {bundle_name(plan)!r}\n"
        f"PLAN = (\n{plan_lines})\n"
    )
    steps = ["install", "run", "save"]
    if any(job.script for job in plan.experiments):
        archive = script_archive_name(plan) if carried.files else None
        upload += f" It also asks for `{archive}`, which holds your script." if archive else ""
        settings += (
            f"SCRIPT_FILES = {archive!r}\n"
            f"SCRIPT_FOLDER = {carried_scripts.FOLDER!r}\n"
            "PACKAGES = []  # what the script imports and Colab lacks, as pip names it\n"
        )
        steps.insert(1, "script")
    texts = shipped_toml("colab.toml")
    return ipynb(texts["about"].format(upload=upload), {"settings": settings} | {name: texts[name] for name in steps})


def ipynb(introduction: str, code: Mapping[str, str]) -> str:
    """The text of a notebook that asks for a T4. `code` has its cells by their ids."""
    cells = [_cell("about", introduction, kind="markdown"), *(_cell(name, source) for name, source in code.items())]
    about = {
        "accelerator": "GPU",
        "colab": {"gpuType": "T4"},
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    }
    return json.dumps({"cells": cells, "metadata": about, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"


def write_files(named: Files, folder: Path) -> None:
    contents = {name: make() for name, make in named.items()}
    try:
        for name, content in contents.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be written to: {error.strerror}.") from None


def file_stem(plan: Study) -> str:
    """The study's name as the stem of a file name."""
    return re.sub(r"\W+", "-", plan.name).strip("-")[:60] or "study"


def script_archive_name(plan: Study) -> str:
    """The zip with the plan's scripts and their files, for which its notebook asks."""
    return f"{file_stem(plan)}-script.zip"


def bundle_name(plan: Study) -> str:
    """The bundle that the plan's notebook saves."""
    return f"{file_stem(plan)}-colab.zip"


def installed_git_url() -> str | None:
    """The repository and commit that pip installed this mlhw from, if it did."""
    try:
        origin = json.loads(metadata.distribution("mlhw").read_text("direct_url.json") or "{}")
        return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    except (metadata.PackageNotFoundError, KeyError, ValueError):
        return None


def _pip_address(typed: str) -> str:
    url = typed.strip().removeprefix("git+")
    if not re.fullmatch(r"(https://[^/\s]+|file://)/\S+", url):
        raise InputError(
            f"{typed[:100]!r} is not a git URL that Colab can reach. Write https://HOST/REPOSITORY, "
            "with @COMMIT after it if you wish, or leave it out and upload the wheel."
        )
    if "@" in urlsplit(url).netloc:
        raise InputError("That git URL holds a login, which the notebook would give away. Upload the wheel instead.")
    return f"git+{url}"


def _has_several_ranks(job: RunSpec) -> bool:
    if job.script and launcher_of(job.script):
        asked = _LAUNCHERS_RANKS.search(" ".join(job.script.args))
        return asked is not None and int(asked[1]) > 1
    return job.nproc > 1


def _portable(job: RunSpec, own_files: dict[str, str]) -> RunSpec:
    """The job with its files named as they will lie beside the notebook. Adds them to `own_files`, by their name."""
    if job.script:  # whose files go together, in a zip
        return job.but(machine=None)
    model, dataset = job.model, job.dataset
    if is_users_code(model):
        model = short_name(model)
        script, _, _ = model.rpartition(":")
        own_files[script] = script
    elif model.startswith("transformers:") and Path(model.partition(":")[2]).exists():
        raise InputError(f"Colab cannot read {model}, a file of this machine. Name the model by its Hugging Face id.")
    if dataset not in datasets.BUILT_IN:
        named = library.find(dataset)
        path = Path(named.path if named else datasets.locate(dataset))
        if path.is_dir():
            raise InputError(f"Colab takes files, and {path} is a folder. Zip it, and use the zip in the plan.")
        dataset = dataset if named else path.name
        own_files[dataset] = path.name
    return job.but(model=model, dataset=dataset, machine=None)


def _cell(name: str, source: str, *, kind: str = "code") -> dict[str, Any]:
    cell = {"id": name, "cell_type": kind, "metadata": {}, "source": source.rstrip().splitlines(keepends=True)}
    return {**cell, "execution_count": None, "outputs": []} if kind == "code" else cell
