"""The steps of an audit, in order."""

import shlex
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from treadle import files
from treadle.config.operation import Hardware
from treadle.config.pages import LABELLED_JOBS
from treadle.config.recipe import BaseRecipe
from treadle.data.context import DataContext
from treadle.engine.devices import INFERENCE_REMEDY, as_user_errors, choose_device
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.inference.model import Model
from treadle.inference.model_file import ModelMetadata
from treadle.inference.outputs.folder import Ledger
from treadle.inspection import copies, labels
from treadle.inspection.collection import Collection, collect
from treadle.inspection.copies import nearest
from treadle.inspection.descriptions import Described, describe, frames_for
from treadle.inspection.findings import Audit, AuditFindings, Page
from treadle.jobkit import datasets
from treadle.jobkit.doubts import AuditsWithModel, Column, Doubt, label_of
from treadle.jobkit.job import AnyJob
from treadle.jobkit.prediction import eval_batch_size
from treadle.jobkit.spec import Spec
from treadle.messages import count, log
from treadle.nn.network import place
from treadle.report.page import render
from treadle.training.preparation import with_folder

PAGE, TABLE = "audit.html", "audit.csv"
NEIGHBOURS = 10


def audit(job: AnyJob, data: Path, asked: BaseRecipe, model: Path | None) -> Audit:
    asked = with_folder(job, data, asked)
    ledger = Ledger(asked.out, asked.overwrite)
    _require_unedited(ledger, asked.out)
    spec = _spec_of(job, model) if model else None
    context = datasets.context_for(asked, choose_device(asked.device))
    with as_user_errors(INFERENCE_REMEDY):
        described = describe(job, collect(job, data, asked, context), model, context)
        if len((collection := described.collection).samples) < 2:
            raise UserError(f"{data} has one sample, and an audit compares samples. Add more.")
        if collection.is_labelled:
            contradicted = list(_find_contradicted(job, model, spec, collection, context)) if model and spec else []
            findings = examine(described, job.audit_columns(collection.recipe, collection.samples), contradicted)
        else:
            findings = examine(described, [])

    lines = [
        f"{count(len(collection.samples), 'sample')}. Copies are counted in groups.",
        f"{TABLE} lists the doubtful files and the spare copies. Delete the rows of the files to keep, and give it to "
        "train as --exclude. Doubtful files then leave training, and still validate.",
    ]
    names = [PAGE, *(f"audit-{number}.html" for number in range(2, findings.pages + 1))]
    with ledger, files.admitting(ledger.admit):
        files.write(asked.out / TABLE, findings.table())
        for number, name in enumerate(names):
            sections = Page(findings, described.decoder, frames_for(job), number).sections(
                bool(findings.columns or model)
            )
            files.write(
                asked.out / name, render(f"Audit of {data.absolute().name}", lines, list(sections), names, name)
            )
    if job.name in LABELLED_JOBS and (findings.suspects or findings.outliers or any(findings.groups)):
        labelling = ["treadle", "label", job.name, str(data), "--audit", str(asked.out / TABLE)]
        log.info(f"To accept or reject each finding with a key: {shlex.join(labelling)}")
    if isinstance(job, AuditsWithModel) and collection.is_labelled and not model:
        log.info("To audit the annotations too, give a trained --model.")
    if context.skips:
        log.warning(f"{context.skips}.")
    return findings.public(asked.out / PAGE, asked.out / TABLE)


def examine(described: Described, columns: list[Column], contradicted: Iterable[Doubt] = ()) -> AuditFindings:
    """Work out all that follows from the features and the thumbnails."""
    collection, features, thumbnails = described.collection, described.features, described.thumbnails
    similarities, neighbours = nearest(features, NEIGHBOURS)
    classes = next((column.values for column in columns if column.classes), np.zeros(len(features)))
    near = copies.find_copies(
        thumbnails, neighbours, collection.samples.digests, np.unique_inverse(classes).inverse_indices
    )
    suspects = _rank([*contradicted, *labels.doubts(features, columns, neighbours)])
    odd = copies.find_outliers(thumbnails, similarities)
    strays = _rank(Doubt(row, problem, label_of(columns, row), "", score) for row, problem, score in odd)
    return AuditFindings(collection, columns, suspects, near, strays)


def _rank(doubts: Iterable[Doubt]) -> list[Doubt]:
    return sorted(doubts, key=lambda doubt: -doubt.score)


def _spec_of(job: AnyJob, model: Path) -> Spec:
    metadata = ModelMetadata.read(path := model_file.locate(model))
    if metadata is None or metadata.job != job.name:
        raise UserError(f"--model {model} is not a model of {job.name}. Give the folder of such a run.")
    with model_file.reading(path):
        return job.spec_type.model_validate(metadata.spec)


def _find_contradicted(
    job: AnyJob, model: Path, spec: Spec, collection: Collection, context: DataContext
) -> Iterable[Doubt]:
    if not isinstance(job, AuditsWithModel):
        return ()
    options = job.options.predict.parse({name: getattr(collection.recipe, name) for name in Hardware.model_fields})
    options = options.resolve(eval_batch_size=eval_batch_size(spec.preprocessing.size, context.device))
    place(network := Model(model, job).network, context.device)
    return job.audit_with_model(network, spec, collection.samples, options, context)


def _require_unedited(ledger: Ledger, folder: Path) -> None:
    for path in (folder / TABLE, folder / PAGE):
        try:
            ledger.require_own(path)
        except UserError:
            raise UserError(
                f"{path} is not as an audit left it. Keep your changes by choosing another --out, or replace it with "
                "--overwrite."
            ) from None
