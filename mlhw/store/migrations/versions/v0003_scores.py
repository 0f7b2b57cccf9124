"""The scores of a regression."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("epochs", sa.Column("r2", sa.Double))
