"""`estimand fit`: `POST /v1/fits`, from a file to a file."""

import orjson

from service.cli.local import UNLIMITED, check_source, kernels, read_source, read_spec
from service.cli.outputs import Output, check_apart, json_text, written
from service.cli.pictures import Picture
from service.cli.process import aside, stoppable
from service.cli.terminal import progress, say_skipped
from service.fits.job import Job, perform
from service.schemas.fits.plan import parse_plan
from service.schemas.queries import CellsQuery
from service.sessions.budget import Budget


def fit_command(
    spec: str,
    source: str,
    query: CellsQuery,
    output: str = "-",
    plot: str | None = None,
    input_format: str | None = None,
) -> None:
    check_source(source)
    check_apart(
        {"OUT": output, "--plot": plot, "SPEC": spec, "IN": None if source == "-" else source}
    )
    out, picture = Output(output), None if plot is None else Picture(plot)

    def work() -> None:
        budget = Budget(UNLIMITED)
        plan = parse_plan(read_spec(spec), UNLIMITED, budget.afford)
        job = Job.of(plan, read_source(source, input_format), query, budget)
        with progress("Fitting"):
            # Only a fit with a name keeps the models that a picture needs.
            outcome = perform(job, "plotted" if picture else None, budget)
        answer = orjson.loads(outcome.answer)
        answer = {key: value for key, value in answer.items() if key not in ("name", "spec")}
        reports = answer.get("targets", {"": answer}).values()
        say_skipped(answer | {"dropped": max(report["dropped"] for report in reports)})
        if picture:
            from service.cli.pictures.fits import draw

            picture.save(lambda figure: draw(figure, outcome, answer))
        out.write(json_text(answer))

    with stoppable(), written(out, picture), kernels():
        aside(work)
