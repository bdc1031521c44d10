"""Ingests one table with answers, and reads back what was stored or asked."""

import re

import pipeline


def ingest(ledger, content, name="r/times.csv", columns=None, **settings):
    path = ledger.write(name, content)
    (file,) = pipeline.ingest(path, store=ledger.store, columns=columns, settings=settings).files
    return file


def runs(ledger, *names):
    return ledger.table().select(names or ("problem", "implementation", "latency_ns")).rows()


def asked(file):
    return re.findall(r"^  (\S+)", file.error or "", re.MULTILINE)
