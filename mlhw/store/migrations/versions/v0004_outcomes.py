"""A run's outcome, and the scores that a list of runs shows beside the accuracy."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "outcomes",
        sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.add_column("runs", sa.Column("best_r2", sa.Double))
    op.add_column("runs", sa.Column("baseline_accuracy", sa.Double))
    connection = op.get_bind()
    shares = []
    for run_id, record in connection.execute(sa.text("SELECT id, record FROM runs WHERE best_accuracy IS NOT NULL")):
        counts = json.loads(record).get("setup", {}).get("data", {}).get("class_counts", [])
        if sum(counts):
            shares.append({"id": run_id, "share": max(counts) / sum(counts)})
    if shares:
        connection.execute(sa.text("UPDATE runs SET baseline_accuracy = :share WHERE id = :id"), shares)
