"""What describes a dataset: its card, which Hugging Face reads, and its Croissant file."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.resources import files as package_files

import jinja2
import orjson

from pipeline.catalogue.flags import MEANINGS
from pipeline.catalogue.operations import modules, operations
from pipeline.dataset.folder import CARD_KEY, GPUS_KEY
from pipeline.dataset.tables import GPUS, common_columns, tables
from pipeline.records.observation import instant
from pipeline.store import croissant
from pipeline.store.column_docs import column_table
from pipeline.store.survey import StoredInput


def files(
    digest: str, runs: Mapping[str, int], suspects: Mapping[str, int], inputs: Sequence[StoredInput]
) -> dict[str, bytes]:
    """The two files' contents, by key. `runs` are counted by table, and `suspects` by flag."""
    held = {tables()[name]: f"{name}/*/*.parquet" for name in runs} | {GPUS: GPUS_KEY}
    newest = max((each.ingested_at for each in inputs), default=datetime.fromtimestamp(0, UTC))
    about = croissant.describe("dataset", digest, instant(newest), inputs, held)
    template = jinja2.Template(
        package_files("pipeline.dataset").joinpath("card.md.jinja").read_text(encoding="utf-8"),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    common = common_columns()
    card = template.render(
        digest=digest,
        patterns={table.name: pattern for table, pattern in held.items()},
        runs=runs,
        suspects={flag: (count, MEANINGS[flag]) for flag, count in suspects.items()},
        sources=about["isBasedOn"],
        meanings={name: each.meaning for name, each in operations().items()},
        modules=modules(),
        common=column_table(common),
        own={
            table.name: column_table(
                [column for column in table.columns if table is GPUS or column not in common]
            )
            for table in held
        },
    )
    return {CARD_KEY: card.encode(), croissant.KEY: orjson.dumps(about, option=orjson.OPT_INDENT_2) + b"\n"}
