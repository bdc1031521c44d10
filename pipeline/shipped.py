"""Paths of the schemas, samples and Dagster's config: inside an installed package, or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parent

SCHEMAS = _ROOT / "schemas"
SAMPLES = _ROOT / "data" / "samples"
WORKSPACE = _ROOT / "workspace.yaml"
DAGSTER_SETTINGS = _ROOT / ".dagster" / "dagster.yaml"
