"""Entries taken straight to the builder, with no file and no store."""

import json

import polars as pl

from pipeline.records.builder import Builder
from pipeline.records.context import Context
from pipeline.records.entries import entries_from
from pipeline.records.identity import InputContext, identify
from pipeline.records.observation import Environment, Implementation, Observation, Protocol, Workload

CONTEXT = Context("lab", observed_at="2026-01-01T00:00:00.000Z")


def observation(workload=None, implementation=None, **fields):
    parts = workload or Workload("add"), implementation or Implementation("kernel")
    fields = {"status": "passed" if "timing" in fields else "timeout"} | fields
    return Observation(
        "line 1", fields.pop("key", "add"), *parts, Protocol("harness"), Environment("L4"), **fields
    )


def identified(*observations):
    source = InputContext("table", "times.csv", CONTEXT, print)
    return identify(entries_from(observations), [len(observations)], [source])


def built(*observations):
    """A row for each, and the manifests of their resources by digest."""
    entries, resources = Builder().build(identified(*observations).filter(pl.col("reject").is_null()))
    return entries.to_dicts(), {
        digest: json.loads(text) for digest, text in resources["digest", "manifest"].rows()
    }


def manifests_of(workload):
    """Its operation and its case."""
    (run,), resources = built(observation(workload))
    assert run["fault"] is None
    return resources[run["operation_digest"]], resources[run["workload_digest"]]
