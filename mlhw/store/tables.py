"""The tables. A change here needs a migration in `migrations/versions`, and a test checks that the two agree."""

from datetime import UTC, datetime

import sqlalchemy as sa


class UtcTime(sa.TypeDecorator[datetime]):
    """A time that is stored without a zone, which SQLite would drop, and is always read back as UTC."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else value.replace(tzinfo=UTC)


class AnyText(sa.TypeDecorator[str]):
    """Text with any NUL replaced: PostgreSQL refuses one, but an error message or an imported name may hold one."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else value.replace("\0", "\ufffd").encode(errors="replace").decode()


metadata = sa.MetaData()

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("seq", sa.Integer, primary_key=True),  # the queue's order, which no clock can upset
    sa.Column("id", AnyText, nullable=False, unique=True),
    sa.Column("version", sa.Integer, nullable=False),  # rises with every change, for live pages
    sa.Column("record", sa.Text, nullable=False),  # the Run as JSON, less what has a column or a table of its own
    sa.Column("status", AnyText, nullable=False, index=True),
    sa.Column("error", AnyText),
    sa.Column("name", AnyText, nullable=False),
    sa.Column("note", AnyText, nullable=False),
    # Derived from the record, so that a list of runs parses no JSON.
    sa.Column("default_title", AnyText, nullable=False),
    sa.Column("provenance", AnyText, nullable=False),
    sa.Column("task", AnyText, nullable=False),
    sa.Column("model", AnyText, nullable=False),
    sa.Column("dataset", AnyText, nullable=False),
    sa.Column("device", AnyText, nullable=False),
    sa.Column("device_name", AnyText),
    sa.Column("machine", AnyText),
    sa.Column("preset", AnyText),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("epochs_done", sa.Integer, nullable=False),
    sa.Column("first_epoch_s", sa.Double),
    sa.Column("steady_epoch_s", sa.Double),
    sa.Column("best_accuracy", sa.Double),
    sa.Column("best_r2", sa.Double),
    sa.Column("baseline_accuracy", sa.Double),
    sa.Column("wall_s", sa.Double),
    sa.Column("study_id", AnyText),
    # The queue.
    sa.Column("runner", AnyText),  # "worker" or "slurm"; NULL for a run that arrived finished
    sa.Column("launch_key", AnyText, unique=True),
    sa.Column("wanted_machine", AnyText),
    sa.Column("users_code", sa.Boolean, nullable=False),
    sa.Column("context", sa.Text),  # JSON that the runner needs: the submitter's cores, or a Slurm job's id
    sa.Column("claimed_by", AnyText),
    sa.Column("cancel_requested", sa.Boolean, nullable=False),
)

epochs = sa.Table(
    "epochs",
    metadata,
    sa.Column("run_id", AnyText, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("epoch", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("train_s", sa.Double, nullable=False),
    sa.Column("eval_s", sa.Double, nullable=False),
    sa.Column("loss", sa.Double),
    sa.Column("accuracy", sa.Double),
    sa.Column("r2", sa.Double),
)

samples = sa.Table(
    "samples",
    metadata,
    sa.Column("run_id", AnyText, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("record", sa.Text, nullable=False),
)

# Apart from `runs`, where every list would have to read past tens of kilobytes a run.
outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("run_id", AnyText, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("record", sa.Text, nullable=False),
)

studies = sa.Table(
    "studies",
    metadata,
    sa.Column("id", AnyText, primary_key=True),
    sa.Column("name", AnyText, nullable=False),
    sa.Column("note", AnyText, nullable=False),
    sa.Column("created_at", UtcTime, nullable=False),
    # JSON, each NULL where the study has none.
    sa.Column("plan", sa.Text),
    sa.Column("options", sa.Text),
    sa.Column("deleted", sa.Text),
)

study_runs = sa.Table(
    "study_runs",
    metadata,
    sa.Column("seq", sa.Integer, primary_key=True),  # the first run of a comparison is its baseline
    sa.Column("study_id", AnyText, sa.ForeignKey("studies.id", ondelete="CASCADE"), nullable=False),
    sa.Column("run_id", AnyText, nullable=False, index=True),  # no foreign key: a published run has no row
    sa.UniqueConstraint("study_id", "run_id"),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", AnyText, primary_key=True),
    sa.Column("record", sa.Text, nullable=False),
    sa.Column("seen_s", sa.Double, nullable=False),  # by the database's clock
    sa.Column("stopped", sa.Boolean, nullable=False),
)
