"""The tables that a job reads, and what tells one job from another."""

import os
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from dlinear.errors import rewording
from dlinear.evaluation.segmenting import check_segments
from dlinear.expressions.tree import columns_of
from dlinear.fitting.faults.refusal import naming_all_faults
from dlinear.fitting.single_levels import left_out_of, without_columns
from dlinear.jobs.folder import RESULT_FILES, RESULT_FOLDERS, STAGED, STATE, Attempt
from dlinear.jobs.holdout import Holdout
from dlinear.jobs.job_file import Job, as_job_keys
from dlinear.jobs.sections import InputSection
from dlinear.runtime import cluster
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.storage import UNFINISHED, is_local, reaching, redact
from dlinear.runtime.summary_file import token
from dlinear.sources.csv import conversion
from dlinear.sources.files.listing import Listing
from dlinear.sources.inputs import Inputs
from dlinear.sources.lake.tables import list_data
from dlinear.sources.parquet.filters import parse_where
from dlinear.sources.parquet.table import ParquetSource, ParquetTable


class Tables:
    """A job's inputs, which are listed once and opened when they are first needed.

    identity: equal for jobs with the same options and the same files, wherever they run.
    snapshots: by path, the state of each Delta Lake or Iceberg table. By default, its latest.
    """

    def __init__(self, job: Job, snapshots: Mapping[str, str] | None = None) -> None:
        self._job = job
        self.snapshots = dict(snapshots or {})
        self._listings: dict[tuple[str, ...], Listing] = {}
        self._opened: dict[str, ParquetTable] = {}
        for source in job.inputs:
            self._check_outputs(Footprint.of_urls(*source.path))
            with reaching(source.path[0], "read", source.storage_options):
                name = redact(source.path[0])
                listing = list_data(source.path, source.storage_options, self.snapshots.get(name))
            if listing.snapshot is not None:
                self.snapshots[name] = listing.snapshot
            # Only the listing shows where links inside the input lead.
            self._check_outputs(listing.footprint)
            self._listings[source.path] = listing
        stamps = [[(f.name, f.stamp) for f in self._listings[s.path].files] for s in job.inputs]
        self._earlier_identities = _identities_by_stamps(job, stamps)
        self.identity = token([self._earlier_identities[0], *map(self._files_of, job.inputs)])

    def are_those_of(self, attempt: Attempt) -> bool:
        """Whether the attempt had the same options and the same files."""
        if attempt.identity not in self._earlier_identities:
            return attempt.identity == self.identity
        # Such an identity ignores `ctime`, which must then be from before the attempt began.
        return all(
            os.path.exists(file.path) and os.path.getctime(file.path) < attempt.started
            for listing in self._listings.values()
            if is_local(listing.filesystem)
            for file in listing.files
        )

    def check(self, opened_by_worker: bool) -> None:
        """Refuse what would fail later, as far as that takes no pass over the data."""
        for source in self._job.inputs:
            if not self._is_csv(source):
                self.open(source)
            elif opened_by_worker:
                listing = self._listings[source.path]
                cluster.require_readable(listing.filesystem, listing.files)
        if not any(self._is_csv(source) for source in self._job.inputs):
            self.check_columns()

    @rewording(as_job_keys)
    def check_columns(self) -> None:
        job = self._job
        target, weight, schema = job.data.target, job.data.sample_weight, self.open(job.data).schema
        options = job.options
        if options.outline and options.outline.terms.response:
            target = None  # it may repeat the left side, which need not be a column
        schema.require(filter(None, [target, weight, *job.groups]))
        label = target or (options.outline and options.outline.terms.target) or ""
        with naming_all_faults(Inputs(self.open(job.data), label, weight), options):
            terms = options.terms(schema, target, weight).terms
        if job.data.where:  # it may leave a column with one level, which the model will not need
            tested = columns_of([parse_where(job.data.where)])
            left_out = left_out_of(terms, tested, options, schema, target, weight)
            terms = without_columns(terms, left_out)
        if job.test:
            needed = [*terms.all_columns, *job.groups, target]
            self.open(job.test).schema.require(filter(None, needed))
        check_segments(self.open(job.test or job.data), job.evaluate.by)
        if job.split:
            schema.require([*job.split.by, *job.split.key])
        for step in job.steps.values():
            rows = self.open(step if isinstance(step, InputSection) else job.data)
            step.check_columns(job, rows, [*terms.columns, *job.groups])

    def holdout(self) -> Holdout | None:
        """The training and test rows, if the job has a [test] section."""
        data, test = self._job.data, self._job.test
        if test is None:
            return None
        table = self.open(data)
        if test.latest is not None:
            return Holdout.of_latest(table, test.latest)
        is_filtered = data.where or data.filters or test.filters
        if test.path == data.path and test.where and not is_filtered:
            return Holdout.where(table, test.where)
        return Holdout.of(table, self.open(test))

    def open(self, source: InputSection) -> ParquetTable:
        # Sections that read the same rows share a table, whatever else each of them says.
        other_keys = type(source).model_fields.keys() - InputSection.model_fields
        key = token([self._files_of(source), _settings(source, other_keys)])
        if key not in self._opened:
            opener = self._open_csv if self._is_csv(source) else self._open_parquet
            self._opened[key] = opener(source)
        return self._opened[key]

    def _open_parquet(self, source: InputSection) -> ParquetTable:
        rows = ParquetSource(source.path, source.filters, source.storage_options, source.where)
        with reaching(source.path[0], "read", source.storage_options):
            return ParquetTable(rows, listing=self._listings[source.path])

    def _open_csv(self, source: InputSection) -> ParquetTable:
        """The Parquet copy is kept in the job's folder, where workers and a resumed job find it."""
        folder = self._job.folder
        name = f"{STAGED}/{token([self._files_of(source), _settings(source.csv)])}"
        parts = folder.names_in(name)
        if not parts or UNFINISHED in parts:
            folder.remove(name)
            conversion.convert_csv(
                source.csv_source(), folder.url_of(name), True, folder.options, keeps_text=True
            )
        copy = ParquetSource(folder.url_of(name), source.filters, folder.options, source.where)
        return ParquetTable(copy, shown_as=redact(source.path[0]), n_reads=conversion.READS)

    def _is_csv(self, source: InputSection) -> bool:
        listing = self._listings[source.path]
        if source.csv is None:
            return conversion.holds_csv(listing)
        conversion.refuse_parquet(listing)
        return True

    def _files_of(self, source: InputSection) -> list[tuple[str, str]]:
        return [(file.name, file.identity) for file in self._listings[source.path].files]

    def _check_outputs(self, inputs: Footprint) -> None:
        folder = self._job.folder
        for name in RESULT_FOLDERS:
            folder.subfolder(name, inputs).check_inputs(f"where this job's {name} go")
        folder.subfolder(STATE, inputs).check_inputs("where this job's state goes")
        for name in RESULT_FILES:
            folder.result(name, inputs).check_inputs("one of this job's results")


def _identities_by_stamps(job: Job, stamps: object) -> list[str]:
    """The identities that releases 0.2 and then 0.1 recorded for this job in its folder.

    A job that they finished must still count as done, so what is digested here cannot change.
    Release 0.1 has an identity only for a job that needs no later feature.
    """
    options = job.options
    # It was the default in 0.1, and so was left out.
    omitted = {"unseen"} if options.unseen == "null" else set()
    settings = [_settings(job.data), _settings(job.split), _settings(options, omitted)]
    steps = {name: _settings(step) for name, step in job.steps.items()}
    first = token([job.model["kind"], *settings, steps.pop("score", None), stamps])
    later_features = list(filter(None, [_settings(job.test), job.evaluate.by, job.groups, steps]))
    second = token([first, options.unseen, *later_features])
    return [second] if later_features else [second, first]


def _settings(section: BaseModel | None, omitted: Iterable[str] = ()) -> str | None:
    """Without defaults, so that a new option does not make every finished job a different one."""
    if section is None:
        return None
    return section.model_dump_json(exclude={"path", *omitted}, exclude_defaults=True)
