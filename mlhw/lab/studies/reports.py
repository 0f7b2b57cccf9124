"""A study as a finished report."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from mlhw import paths
from mlhw.analysis.findings import Findings
from mlhw.analysis.language import Language, Text, language, phrase, say, translated
from mlhw.errors import InputError
from mlhw.events import now
from mlhw.lab.benchmarks import readings
from mlhw.lab.benchmarks.reading_comparisons import compare_with_first
from mlhw.lab.runs import history, queueing
from mlhw.lab.runs.commands import command_for
from mlhw.lab.studies import comparisons, plans, predicted_gpus, saved_studies, study_files
from mlhw.report.charts.benchmark_charts import charts_for
from mlhw.report.document.outline import Block, Document, Heading, Paragraph
from mlhw.report.document.sections import Front, document, figures
from mlhw.report.tables import spreadsheets
from mlhw.report.tables.comparison_tables import Table
from mlhw.results import Run, SavedStudy

_FORMATS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown"}


def write_report(study: str, path: str | Path, *, lang: str = "en", gpus: Sequence[str] | None = None) -> list[Path]:
    """Write FILE.html, or FILE.md with its figures and CSV in FILE_files/. Returns the files, the report first.

    `study` is a study's id or name, or the ids of runs with commas between them. `gpus` are catalogue GPUs to add as
    predictions; by default a T4, if none was measured.
    """
    return write(*findings_of(study, gpus, path, lang), path, lang)


def findings_of(
    study: str, gpus: Sequence[str] | None, path: str | Path, lang: str
) -> tuple[Findings, SavedStudy | None]:
    """A study's findings, with predictions. The path and the language are checked first, as that can take seconds."""
    language(lang)
    _format_of(Path(path))
    runs, saved = _runs_of(study)
    if all(run.active and not _has_results(run) for run in runs):
        cause = "has no results yet. Wait for its first run" if runs else "has no runs left. Run it again"
        raise InputError(f"{saved.name if saved else study} {cause}, then ask for the report.")
    found = comparisons.analyse(runs, saved)
    chosen = saved.options.gpus if saved and gpus is None else gpus
    wanted = predicted_gpus.default_gpus(found) if chosen is None else chosen
    return predicted_gpus.with_predictions(found, wanted, trace=not queueing.queue()), saved


def _runs_of(study: str) -> tuple[list[Run], SavedStudy | None]:
    try:
        saved = saved_studies.get_study(study)
    except InputError as no_study:
        if "," not in study and not any(row.id.startswith(study) for row in history.list_runs(search=study)):
            raise no_study from None
        return list({run.id: run for run in comparisons.side_runs(study)}.values()), None
    return history.get_runs(saved.runs), saved


def _has_results(run: Run) -> bool:
    return bool(run.epochs or run.fit or run.summary or run.script_steps or readings.readings_of(run))


def write(found: Findings, study: SavedStudy | None, path: str | Path, lang: str) -> list[Path]:
    file = paths.expand(path)
    if _format_of(file) == "html":
        contents = {file.name: html(found, study, language(lang)).encode()}
    else:
        contents = markdown(found, study, language(lang), file.name)
    try:
        # The report itself goes last, so that it never points at figures that are not there.
        for name, content in reversed(contents.items()):
            paths.write_atomically(file.parent / name, content)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be written: {getattr(error, 'strerror', error)}.") from None
    return [file.parent / name for name in contents]


def html(found: Findings, study: SavedStudy | None, lang: Language) -> str:
    from mlhw.report.document import render  # Matplotlib takes half a second to import

    return render.html(_document(found, study, lang), lang)


def markdown(found: Findings, study: SavedStudy | None, lang: Language, name: str = "report.md") -> dict[str, bytes]:
    """The content of each file, by its path from the report's folder."""
    from mlhw.report.document import render

    folder = f"{Path(name).stem}_files"
    data = {"series.csv": spreadsheets.series_csv(found)} if found.experiments else {}
    if any(run.epochs for run in found.runs):
        data["epochs.csv"] = spreadsheets.epochs_csv(found)
    text, figures = render.markdown(_document(found, study, lang), lang, folder, list(data))
    beside = {**figures, **{file: content.encode() for file, content in data.items()}}
    return {name: text.encode(), **{f"{folder}/{file}": content for file, content in beside.items()}}


def markdown_zip(found: Findings, study: SavedStudy | None, lang: Language) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in markdown(found, study, lang).items():
            archive.writestr(name, content)
    return packed.getvalue()


def _format_of(file: Path) -> str:
    if file.suffix.lower() not in _FORMATS:
        way = " For a PDF, open the HTML report and print it." if file.suffix.lower() == ".pdf" else ""
        raise InputError(f"A report's name ends in .html or .md, and {file.name or file} does not.{way}")
    return _FORMATS[file.suffix.lower()]


def _document(found: Findings, study: SavedStudy | None, lang: Language) -> Document:
    plan = study.plan if study else None
    title, aim = _title_and_aim(study) if study else (phrase("report.untitled"), [])
    toml = study_files.study_toml(plan) if plan else ""
    # The benchmarks describe themselves in English only.
    told = list(_benchmarks(found.benchmarks)) if lang == "en" else []
    return document(found, Front(title, now().astimezone().date(), aim, toml, _commands(found, study, lang), told))


def _title_and_aim(study: SavedStudy) -> tuple[Text, list[Text]]:
    """A study's own words, or the phrase book's for a built-in or a published study."""
    aim = study.plan.aim if study.plan else ""
    # A stored plan does not name the built-in study that it came from. Only an unedited aim has a translation anyway.
    built_in = next((name for name, (about, _) in plans.BUILT_IN.items() if aim == about), None)
    key = built_in or study.id
    title = study.name if built_in and study.name != built_in else translated(f"study_title.{key}", study.name)
    notes = [translated(f"study_aim.{study.id}", line) for line in study.note.splitlines() if line.strip()]
    return title, [translated(f"study_aim.{key}", aim), *notes] if aim else notes


def _benchmarks(runs: Sequence[Run]) -> Iterator[Block]:
    runs = [run for run in runs if readings.readings_of(run)]
    for task in dict.fromkeys(run.spec.task for run in runs):
        group = [run for run in runs if run.spec.task == task]
        sources = readings.sources_of(group)
        yield Heading(task.capitalize(), 3)
        for comparison in compare_with_first([run for run in group if run.status == "succeeded"]):
            yield Paragraph(" ".join(comparison.warnings), comparison.verdict)
        for run, name in zip(group, readings.names_of(group), strict=True):
            if run.status == "succeeded" and (answer := readings.headline(run)):
                yield Paragraph(answer, f"{name}.")
        yield from figures(charts_for(task, sources))
        header, rows = readings.table_of(sources)
        yield Table(phrase("table.readings"), tuple(header), tuple(map(tuple, rows)), numeric=False)
        yield from map(Paragraph, readings.notes_of(group))


def _commands(found: Findings, study: SavedStudy | None, lang: Language) -> list[str]:
    if study and study.plan:
        # The id follows from the plan, so it is the same wherever that runs. A name can be changed or used again.
        commands = ["mlhw study study.toml"]
        if len({run.machine.name for run in found.runs if run.machine}) > 1:
            commands.append(f"mlhw export {study.id} -o results.zip  # {say(phrase('repeat.elsewhere'), lang)}")
            commands.append(f"mlhw import results.zip  # {say(phrase('repeat.here'), lang)}")
        return [*commands, f"mlhw report {study.id} -o report.html" + (" --lang es" if lang == "es" else "")]
    leads = [*(series.lead for one in found.experiments for series in one.series), *found.benchmarks]
    if all(run.provenance == "published" for run in leads):
        return ["mlhw study lab", "mlhw report lab -o report.html"]
    return list(dict.fromkeys(command_for(run.spec) for run in leads if not run.source))
