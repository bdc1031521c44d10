"""Parts a field that holds several things, such as `naive n=512`, into fields of their own."""

import re
from collections.abc import Mapping

from pipeline.readers.plain_table.load.grid import Column, Grid, text_column
from pipeline.readers.plain_table.mapping import template_pattern, wrong_mapping


def split_fields(grid: Grid, templates: Mapping[str, str]) -> None:
    """A row whose cell does not fit its field's template is a fault. Raises InputError."""
    parts: dict[str, Column] = {}
    for written, template in templates.items():
        pattern, name = re.compile(template_pattern(template)), grid.find(written)
        if name is None:
            raise wrong_mapping(f'split names "{written}", which the file lacks.')
        if taken := [part for part in pattern.groupindex if part in grid.names and part != name]:
            raise wrong_mapping(f'split names a part "{taken[0]}", and the file has a field of that name.')
        coded = grid.column(name).dictionary_encode()
        matches = [pattern.fullmatch(cell) for cell in coded.dictionary.to_pylist()]
        if not any(matches):
            raise wrong_mapping(
                f'no cell of "{name}" fits "{template}". The first is {coded[0].as_py()!r:.60}.'
            )
        for part in pattern.groupindex:
            parts[part] = text_column([each[part].strip() if each else "" for each in matches]).take(
                coded.indices
            )
        for row, code in enumerate(coded.indices.to_pylist()) if not all(matches) else ():
            if not matches[code]:
                grid.faults.setdefault(row, f'its {name} does not fit "{template}"')
        grid.names = [each for each in grid.names if each != name] + list(pattern.groupindex)
        grid.outer_names = [each for each in grid.outer_names if each != name]
    grid.add_columns(parts)
