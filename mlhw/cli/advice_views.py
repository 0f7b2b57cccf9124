"""An advice as the terminal shows it: the answer first, and then the detail."""

from mlhw import lab
from mlhw.advisor.question import Question
from mlhw.cli.output import out, say, table
from mlhw.lab import estimates, exchange
from mlhw.report import tables
from mlhw.safe_text import for_terminal


def show(advice: "lab.Advice", question: Question, *, everything: bool) -> None:
    _say(advice.decision.headline, "bold")
    _say(advice.decision.reason)
    for note in advice.notes:
        _say(f"- {note}")
    if exchange.has_free_notebook(advice):
        _say("- --notebook FOLDER writes a notebook for the free GPU, and --no-free leaves such GPUs out.")
    if advice.fine_tune:
        _show_fine_tune(advice)
    elif advice.running:
        _show_running(advice)
    else:
        _show_training(advice, about_a_gpu=bool(question.gpu) or advice.decision.action != "cpu")
    if advice.decision.break_even and advice.decision.action in ("rent", "buy"):
        _say(f"\n{tables.break_even_sentence(advice.decision.break_even)}")
    if everything:
        _show_the_rest(advice)
    elif advice.gpus:
        grid = ", the grid's settings" if advice.fine_tune else ""
        every = f"{len(advice.running.gpus)} GPUs and Macs" if advice.running else f"{len(advice.gpus)} GPUs"
        _say(f"\n--all lists all {every}{grid} and the builds; --gpu NAME looks at one.", "dim")
    if advice.fine_tune and (afterwards := estimates.running_after(question)):
        say(f"Then run it, with any adapter merged in: {estimates.advise_command(afterwards)}")


def _show_job(advice: "lab.Advice") -> None:
    has_remedy = advice.fine_tune is not None and advice.fine_tune.remedy is not None
    _say(f"\nJob{', before those changes' if has_remedy else ''}: {advice.summary}.")
    if advice.assumptions:
        _say(f"Assumed, as you did not say: {'; '.join(advice.assumptions)}.")


def _show_choices(advice: "lab.Advice") -> None:
    work = f"all {advice.work.samples:,} answers" if advice.running else "training alone"
    _table(f"Choices (times are predicted, for {work})", tables.shortlist_rows(advice), without=("Why", "Range"))


def _show_notes_on_the_gpu(advice: "lab.Advice") -> None:
    for note in advice.focus.notes if advice.focus else ():
        if note not in advice.notes:
            _say(note, "dim")


def _show_training(advice: "lab.Advice", *, about_a_gpu: bool) -> None:
    if advice.focus and about_a_gpu:
        _say(f"\n{tables.fit_sentence(advice.focus)}")
    _show_job(advice)
    _show_choices(advice)
    for note in advice.cpu.notes if advice.cpu else ():
        _say(note, "dim")
    if advice.focus and about_a_gpu:
        _table(f"Predicted memory on the {advice.focus.name}", tables.memory_rows(advice.focus))
        _table(tables.remedies_title(advice), tables.remedy_rows(advice), without=("Mind",))
        if advice.remedies:
            _say(tables.cheapest_card_sentence(advice))
        _table("Predicted time, with that batch on each GPU", tables.scaling_rows(advice.focus))
        _show_notes_on_the_gpu(advice)


def _show_fine_tune(advice: "lab.Advice") -> None:
    tune, focus = advice.fine_tune, advice.focus
    assert tune is not None
    assert focus is not None
    _say(f"\n{tables.fine_tune_fit_sentence(advice)} {tables.remedy_sentence(tune)}".rstrip())
    _show_job(advice)
    _say(tables.fine_tune_sentence(advice))
    _table("Each method on some GPUs (predicted time and cost of one run)", tables.grid_rows(advice))
    _say(tables.GRID_CAPTION, "dim")
    _show_choices(advice)
    each = "each" if focus.time and focus.time.n_gpus > 1 else "the"
    _table(f"Predicted memory on {each} {focus.name}", tables.fine_tune_memory_rows(advice))
    _show_notes_on_the_gpu(advice)
    if tune.code:
        _say(f"\nSettings for transformers' Trainer{', with the changes' if tune.remedy else ''}", "bold")
        for line in tune.code.splitlines():
            say(line)


def _show_running(advice: "lab.Advice") -> None:
    assert advice.running is not None
    focus = advice.running.focus
    if speeds := tables.running_speed_sentence(advice):
        _say(f"\n{speeds}")
    _show_job(advice)
    _table(f"Each quantisation on some GPUs, in {focus.engine} (predicted)", tables.running_grid_rows(advice))
    _say(tables.RUNNING_GRID_CAPTION, "dim")
    _table(f"Each engine on the {focus.gpu} (predicted)", tables.engine_rows(advice))
    _say(tables.RUNNING_COST_CAPTION, "dim")
    _show_choices(advice)
    each = "each" if focus.n_gpus > 1 else "the"
    _table(f"Predicted memory on {each} {focus.gpu}", tables.running_memory_rows(advice))
    for note in tables.running_notes(advice):
        if note not in advice.notes:
            _say(note, "dim")


def _show_the_rest(advice: "lab.Advice") -> None:
    from mlhw.report.tables.advisor_tables import gpu_rows

    if advice.fine_tune and advice.focus:
        _table("The grid in full (predicted)", tables.plan_rows(advice), without=("Tokens/s",))
        if advice.focus.scaling:
            _table("Predicted time, with that batch on each GPU", tables.scaling_rows(advice.focus))
    rows = tables.running_gpu_rows(advice) if advice.running else gpu_rows(advice)
    each = ", with the open settings chosen for each" if advice.fine_tune else ""
    _table(f"Every GPU (predicted){each}", rows, without=("Largest batch",) if advice.fine_tune else ())
    for plan in advice.builds:
        _table(plan.name, tables.build_rows(plan))
        for line in (*(f"{check.part}: {check.text}" for check in plan.checks), plan.price_note):
            _say(line)
    _table("This machine", tables.rating_rows(advice.machine))
    _table("Your GPU runs, against their predictions", tables.observation_rows(advice.observations))


def _say(text: str, style: str | None = None) -> None:
    out.print(for_terminal(text), style=style)  # wrapped, since the advice is prose


def _table(title: str, rows: list[dict[str, str]], *, without: tuple[str, ...] = ()) -> None:
    if rows:
        _say(f"\n{title}", "bold")
        columns = [column for column in rows[0] if column not in without]
        drawn = table(columns, ([row[column] for column in columns] for row in rows), wrap_first=True)
        drawn.header_style = "dim"
        out.print(drawn)
