"""Add a Recorder to an evaluation loop that you already have: python record_a_loop.py OUT

The lines marked `new` are all that it takes. Stop it halfway, and the same command goes on from there.
"""

import sys

from evalreceipts.receipts import JudgeIdentity, Recorder  # new

QUESTIONS = [
    {"id": "fr", "input": "What is the capital of France?", "target": "Paris"},
    {"id": "it", "input": "What is the capital of Italy?", "target": "Rome"},
]
INCLUDES = JudgeIdentity("includes", definition="the target occurs in the output")  # new


def ask(prompt: str) -> str:
    """Stands in for your model, which is why the arm is named as a fixture."""
    return "It is Paris." if "France" in prompt else "It is Milan."


def main(output: str) -> None:
    with Recorder(output, task="capitals", items=QUESTIONS, arms=["fixture/stand-in"]) as run:  # new
        for question in QUESTIONS:
            if run.done(question["id"]):  # new
                continue  # new
            with run.attempt(question["id"]) as attempt:  # new
                answer = ask(question["input"])
                correct = question["target"] in answer
                print(question["id"], "right" if correct else "wrong")
                attempt.model_call({"prompt": question["input"]}, text=answer)  # new
                attempt.output = answer  # new
                attempt.verdict(INCLUDES, correct)  # new


if __name__ == "__main__":
    main(sys.argv[1])
