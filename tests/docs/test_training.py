import pytest
from adapter_references import loaded_by_peft
from manual import example, json_values, shape
from stand_in_model import assert_greedy


def test_the_example_and_its_metrics(shell, model):
    answer = shell.run(example("docs/training.md", "make_data.py"))[-1]
    prompt = "Remind me to walk the dog on Friday at 7am."
    assert_greedy(loaded_by_peft(model, shell.folder / "todo"), prompt, answer)

    metrics = json_values((shell.folder / "todo/metrics.jsonl").read_text())
    samples = json_values(example("docs/training.md", "held_out_loss"))
    assert [shape(line) for line in metrics[:2]] == [shape(line) for line in samples]
    assert metrics[-1]["step"] == 30


@pytest.mark.long
@pytest.mark.real_model
def test_the_example_prints_what_the_page_shows(shell_with_smollm):
    answer = shell_with_smollm.run(example("docs/training.md", "make_data.py"))[-1]
    assert answer == example("docs/training.md", "TODO[")


def test_each_form_of_a_line_is_trained_on(served):
    lines = example("docs/training.md", '"completion"')
    (served.folder / "data.jsonl").write_text(lines)
    served.type(
        "floret train MODEL --data data.jsonl --method lora --out out"
        " --held-out 0 --epochs 1 --batch-size 1 --shuffle off"
    )
    metrics = json_values((served.folder / "out/metrics.jsonl").read_text())
    text, pair, conversation = json_values(lines)
    # A token is a byte, and an end token follows. A text's first is not predicted.
    predicted = [text["text"][1:], pair["completion"], conversation["messages"][-1]["content"]]
    assert [step["targets"] for step in metrics] == [len(each) + 1 for each in predicted]
