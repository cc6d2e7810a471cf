"""Runs Inspect's mock model on three small tasks, and writes their logs to ./inspect."""

from pathlib import Path

import inspect_ai
from inspect_ai import Epochs, Task
from inspect_ai.dataset import Sample
from inspect_ai.log import ProvenanceData, edit_score, read_eval_log, write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, ScoreEdit, includes, match, mean, metric, model_graded_qa, scorer
from inspect_ai.solver import generate, solver, system_message, use_tools
from inspect_ai.tool import tool

# Past 100 characters, Inspect moves a text into the sample's attachments.
INSTRUCTIONS = "Use the tool for every sum, and reply with the number alone. " * 3


def mock(name, reply, cost=None):
    def respond(messages, *_):
        output = reply(messages)
        output = ModelOutput.from_content(name, output) if isinstance(output, str) else output
        output.usage = ModelUsage(
            input_tokens=10, input_tokens_cache_read=4, output_tokens=5, reasoning_tokens=2, total_tokens=19
        )
        output.usage.total_cost = cost
        return output

    return get_model(f"mockllm/{name}", custom_outputs=respond)


def add_with_tool(messages):
    if messages[-1].role == "tool":
        return messages[-1].text
    x, y = map(int, messages[-1].text.split("+"))
    return ModelOutput.for_tool_call("model", "add", {"x": x, "y": y})


@tool
def add():
    async def execute(x: int, y: int):
        """Add two numbers.

        Args:
            x: The first.
            y: The second.
        """
        return x + y

    return execute


@metric
def longest():
    return lambda scores: max(score.value for score in scores)


@scorer(metrics={"length": [mean(), longest()], "numeric": [mean()]})
def form():
    async def score(state, target):
        return Score(value={"length": len(state.output.completion), "numeric": state.output.completion.isdigit()})

    return score


@solver
def right_once():
    async def solve(state, generate):
        if state.sample_id == "broken":
            raise ValueError("the solver broke")
        state = await generate(state, cache=state.sample_id == "cached")
        if state.sample_id == "flaky" and state.epoch == 1:
            state.output = ModelOutput.from_content("model", "no")
        return state

    return solve


def keep(name, task, model, **options):
    [log] = inspect_ai.eval(task, model=model, log_dir="raw", display="none", max_samples=1, **options)
    log = read_eval_log(log.location)
    if name == "tools.eval":
        why = ProvenanceData(author="fixture", reason="the target is wrong")
        edit_score(log, 2, "match", ScoreEdit(value="C", provenance=why), recompute_metrics=True, trust_log=True)
    # Tracebacks name the machine's folders.
    for sample in log.samples:
        raised = [event.error for event in sample.events if event.event == "error"]
        for error in filter(None, [log.error, sample.error, *raised, *(sample.error_retries or [])]):
            error.traceback = error.traceback_ansi = ""
            for event in getattr(error, "events", None) or []:
                if event.event == "error":
                    event.error.traceback = event.error.traceback_ansi = ""
    write_eval_log(log, str(Path("inspect", name)))


def samples(*ids):
    return [Sample("Say yes.", target="yes", id=id) for id in ids]


if __name__ == "__main__":
    sums = [
        Sample("1+1", target="2", metadata={"level": "easy"}),
        Sample("20+30", target="51", metadata={"level": "hard"}),
    ]
    graded = model_graded_qa(template="{question} {answer} {criterion} {instructions}", partial_credit=True)
    steps = [system_message(INSTRUCTIONS), use_tools(add()), generate()]
    keep(
        "tools.eval",
        Task(sums, solver=steps, scorer=[match(), form(), graded], name="sums", version=3),
        mock("model", add_with_tool, cost=0.001),
        model_roles={"grader": mock("grader", lambda _: "Half right.\nGRADE: P", cost=0.01)},
    )
    yes, epochs = mock("model", lambda _: "yes"), Epochs(2, ["mean", "max", "pass_at_2"])
    task = Task(samples("cached", "flaky", "broken"), solver=right_once(), scorer=includes(), name="epochs")
    inspect_ai.eval(task, model=yes, sample_id="cached", log_dir="raw", display="none")
    keep("epochs.eval", task, yes, epochs=epochs, fail_on_error=False, retry_on_error=1)
    keep("errored.json", Task(samples("fine", "broken"), solver=right_once(), scorer=includes(), name="errored"), yes)
