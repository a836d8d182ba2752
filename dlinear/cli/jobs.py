"""Commands that run, submit and watch jobs."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from dlinear.cli import arguments as arg
from dlinear.cli.fitting import NOT_CONVERGED
from dlinear.cli.terminal import print_json, print_text, tell
from dlinear.errors import DataError

if TYPE_CHECKING:
    from dlinear.jobs.folder import Attempt, JobFolder

JobFile = Annotated[str, Argument(help="A job file, in TOML.")]
Output = Annotated[str, Argument(help="The job's output folder, or its job file.")]
Cluster = Annotated[
    str | None, Option(help="A Dask scheduler's address. Default: Dask's configuration.")
]


def run(
    job_file: JobFile, overwrite: arg.Overwrite = False, scheduler: arg.Scheduler = None
) -> None:
    """Run or resume a job, and print its model and metrics.

    Example:
      dlinear run job.toml
    """
    from dlinear.jobs.job_file import read_job
    from dlinear.jobs.runner import metrics_as_text, model_as_text, run_job

    job = read_job(job_file)
    with arg.connected(scheduler):
        attempt = run_job(job, overwrite=overwrite, echo=tell)
    if attempt.converged is not None:
        typer.echo(f"{model_as_text(job.folder)}\n\n{metrics_as_text(job.folder)}")
        tell(f"The results are in {job.folder}.")
    if attempt.state != "done":
        tell(f"Error: {attempt.error or 'The job was cancelled.'}")
    raise typer.Exit(_exit_code(attempt))


def submit(job_file: JobFile, overwrite: arg.Overwrite = False, scheduler: Cluster = None) -> None:
    """Hand a job to a cluster, print its output folder, and return.

    Example:
      dlinear submit job.toml --scheduler tcp://scheduler:8786
    """
    from dlinear.jobs.job_file import read_job
    from dlinear.jobs.submission import submit_job

    job = read_job(job_file)
    with arg.connected(scheduler, required=True):
        attempt = submit_job(job, overwrite=overwrite)
    if attempt.state == "done":
        tell("The job is done already. --overwrite runs it again.")
    else:
        tell("Submitted. Follow it with `dlinear status` or `dlinear logs` on:")
    typer.echo(job.folder)


def status(
    output: Output,
    wait: Annotated[
        bool, Option("--wait", help="Wait for the end, and fail unless the job is done.")
    ] = False,
    as_json: arg.Json = False,
) -> None:
    """Print a job's state.

    Example:
      dlinear status job.toml --wait
    """
    from dlinear.jobs import watching

    folder = _folder(output)
    attempt = watching.wait(folder) if wait else folder.status()
    if as_json:
        print_json(watching.describe(folder, attempt))
    else:
        print_text(
            f"{attempt.state}, after {attempt.n_passes} pass{'es' * (attempt.n_passes != 1)}"
        )
        if attempt.error:
            print_text(attempt.error)
    raise typer.Exit(_exit_code(attempt) if wait else 0)


def logs(
    output: Output,
    follow: Annotated[bool, Option("--follow", help="Keep printing until the job ends.")] = False,
) -> None:
    """Print a job's log.

    Example:
      dlinear logs job.toml --follow
    """
    from dlinear.jobs.watching import log_lines

    for line in log_lines(_folder(output), follow):
        print_text(line)


def cancel(output: Output) -> None:
    """Stop a job. Running or submitting it again resumes it.

    Example:
      dlinear cancel job.toml
    """
    from dlinear.jobs import watching

    attempt = watching.cancel(_folder(output))
    if attempt.is_active:
        tell("The job is told to stop, and will once its current step is over.")
    elif attempt.state == "cancelled":
        tell("The job is cancelled.")
    else:
        tell(f"The job has ended already: {attempt.state}.")


def jobs(scheduler: Cluster = None, as_json: arg.Json = False) -> None:
    """List the jobs that were submitted to a scheduler.

    Example:
      dlinear jobs --scheduler tcp://scheduler:8786
    """
    from dlinear.jobs.submission import submitted_outputs

    with arg.connected(scheduler, required=True) as client:
        found = list(map(_describe, submitted_outputs(client)))
    if as_json:
        print_json(found)
    elif not found:
        tell("No job has been submitted to this scheduler.")
    else:
        print_text(f"{'STATE':<9}  PASSES  OUTPUT")
        for job in found:
            print_text(f"{job['state']:<9}  {job.get('n_passes', ''):>6}  {job['output']}")


def _folder(output: str) -> "JobFolder":
    from dlinear.jobs.folder import JobFolder

    if output.endswith(".toml") and os.path.isfile(output):
        from dlinear.jobs.job_file import read_job

        return read_job(output).folder
    return JobFolder(output)


def _describe(output: str) -> dict[str, Any]:
    from dlinear.jobs.folder import JobFolder
    from dlinear.jobs.watching import describe

    folder = JobFolder(output)
    try:
        return describe(folder, folder.status())
    except (DataError, OSError) as error:
        return {"state": "unknown", "error": str(error), "output": output}


def _exit_code(attempt: "Attempt") -> int:
    return NOT_CONVERGED if attempt.converged is False else int(attempt.state != "done")
