"""`export --format aiter`."""

from collections.abc import Collection, Iterator, Sequence

from tilepick.errors import NoKernelError
from tilepick.ops.problem import Problem
from tilepick.pipelines.cli._output import say
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import select_for, selector_for

_SHOWN = 5


def aiter_text(model: ModelFolder, problems: Sequence[Problem], shapes: str, denied: Collection[str]) -> str:
    """Says which rows are predicted, and which shapes get none."""
    from tilepick.datagen.aiter_export import aiter_table, with_conditions

    def ranking(problem: Problem) -> Iterator[str]:
        try:
            yield select_for(model.op, problem, model.device, model.path).name
        except NoKernelError:
            return
        selector = selector_for(model.op, problem.variant, model.device, model.path)
        yield from (selector.names[index] for index in selector.candidates(problem.sizes))

    table = aiter_table(model, with_conditions(problems, shapes, model), ranking, denied)
    measured, predicted = len(table.measured), len(table.predicted)
    say(f"{measured} rows were measured on {model.device}, and are as imported")
    where = (
        f": lines {measured + 2} to {measured + predicted + 1}, whose times are empty" if predicted else ""
    )
    say(f"{predicted} rows are predicted and have not been run{where}")
    if table.unserved:
        say(f"{len(table.unserved)} shapes are left to aiter, as no kernel was seen to run their like:")
        say(
            "\n".join(f"  {problem}" for problem in table.unserved[:_SHOWN])
            + "\n  ..." * (len(table.unserved) > _SHOWN)
        )
    return table.text()
