"""`explain`, of one trace or of many."""

import functools

import pyarrow as pa

from tracereel._analysis.explain.finding import as_table
from tracereel._analysis.explain.findings import all_findings, gather_evidence
from tracereel._analysis.explain.many import merged
from tracereel._analysis.explain.many.one_trace import Question, answers_of
from tracereel._analysis.explain.many.together import findings_table
from tracereel._analysis.explain.named import explain_named
from tracereel._analysis.explain.rules import step
from tracereel._analysis.explain.zone_details import add_details
from tracereel._analysis.many.trace_set import TraceSet, run_on_each
from tracereel._analysis.part import PartListener, check_times
from tracereel._columnar.joined import traces_in
from tracereel._model.source import Source

__all__ = ["Question", "explain_many", "explain_one"]


def explain_one(
    source: Source, question: Question, top: int | None, listener: PartListener | None
) -> pa.Table:
    if any(label is not None for label, _ in traces_in(source)):
        return findings_table(question, answers_of(question, source.name, source), top)
    evidence = gather_evidence(source, question.part, question.opening, listener)
    if question.name is None:
        found = [*merged.find(evidence), *all_findings(evidence)]
    else:
        name = question.name
        found = step.explain_named(evidence, name) or explain_named(evidence, name)
        if not evidence.is_recording:
            add_details(evidence, found)
    return as_table(found[: top or None])


def explain_many(traces: TraceSet, question: Question, top: int | None) -> pa.Table:
    check_times(question.part)
    jobs = [functools.partial(answers_of, question, path) for path in traces.paths]
    results = run_on_each(traces, jobs, {})
    return findings_table(question, (a for _, answers in results for a in answers), top)
