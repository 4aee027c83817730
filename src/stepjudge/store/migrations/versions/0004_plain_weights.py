"""`random` weights are now conditioned. Earlier seasons had those that are now called `plain`."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    seasons = sa.table("seasons", sa.column("number", sa.Integer), sa.column("hparams", sa.JSON))
    for number, hparams in op.get_bind().execute(seasons.select()).all():
        if hparams.get("benchmark_model_init", "random") == "random":
            plain = hparams | {"benchmark_model_init": "plain"}
            op.get_bind().execute(seasons.update().filter_by(number=number).values(hparams=plain))
