"""`floret chat`, on a terminal and on a pipe, against transformers' greedy answers."""

import contextlib
import re
import shutil
import signal
import termios
import unicodedata
import urllib.request

import pytest
import tokenizers
import torch
import transformers
from adapter_references import Adapted, base_model
from local_swarm import wait_for
from safetensors.numpy import load_file, save_file
from swarm_tools import BYTES_PER_TOKEN, WiredNode
from terminal import Terminal

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)
CTRL_C, CTRL_D, UP, LEFT, BACKSPACE = "\x03", "\x04", "\x1b[A", "\x1b[D", "\x7f"
PROMPT = r"\x1b\[\?2004h>>> "
NEW_TOKENS = 12
CUT = "[the answer was cut short by --max-new-tokens]"
EXACT = {"weights": "f32", "threads": 1}


def with_tokenizer(tiny, folder, fillers):
    """The tiny Llama as a chat model with a token for each character, and these for the rest."""
    shutil.copytree(tiny, folder)
    # With matrices this strong a greedy answer does not loop, and depends on all that came before.
    tensors = load_file(tiny / "model.safetensors")
    louder = {name: 0.25 / t.std() * t for name, t in tensors.items() if t.ndim == 2}
    save_file(tensors | louder, folder / "model.safetensors", {"format": "pt"})
    tokens = ["<unk>", "<s>", "</s>", "\n", *map(chr, range(32, 127)), *"é你🌱"]
    tokens += fillers[: 211 - len(tokens)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    specials = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=TEMPLATE, **specials
    ).save_pretrained(folder)
    return folder


@pytest.fixture
def talker(tiny, tmp_path):
    return with_tokenizer(tiny, tmp_path / "talker", [chr(0x400 + i) for i in range(211)])


class Reference:
    """The same conversation in transformers."""

    def __init__(self, model, system=None, new_tokens=NEW_TOKENS):
        self.model = base_model(model)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.messages = [{"role": "system", "content": system}] if system else []
        self.new_tokens = new_tokens

    def ask(self, question):
        self.messages.append({"role": "user", "content": question})
        inputs = self.tokenizer.apply_chat_template(
            self.messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        ids = inputs["input_ids"]
        self.ids = self.model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=self.new_tokens,
            do_sample=False,
        )[0]
        answer = self.tokenizer.decode(self.ids[ids.shape[1] :], skip_special_tokens=True)
        self.messages.append({"role": "assistant", "content": answer})
        return answer


class Chat(Terminal):
    def wait_for_prompt(self):
        shown = self.read_until(PROMPT)
        wait_for("the editor", lambda: not self.modes()[3] & termios.ICANON)
        return shown

    def check(self, keys, answer):
        self.type(keys + "\r")
        shown = self.wait_for_prompt()
        assert f"\n{answer}\n" in shown
        return shown


@pytest.fixture
def chat(swarm):
    with contextlib.ExitStack() as stack:

        def start(model, **flags):
            flags = {"max_new_tokens": NEW_TOKENS, "threads": 1, **flags}
            environment = swarm.environment | {
                "TERM": "xterm",
                "LC_ALL": "C",
                "EDITRC": "/dev/null",
            }
            terminal = Chat(swarm.command("chat", model, **flags), environment)
            stack.callback(terminal.close)
            terminal.wait_for_prompt()
            return terminal

        yield start


def computed_tokens(node):
    address = re.search(r"http://\S+/metrics", node.log())[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        metrics = reply.read().decode()
    return int(float(re.search(r'floret_tokens_total\{pool="inference"\} (\S+)', metrics)[1]))


def sessions(swarm):
    return sum(node["sessions"] for node in swarm.status()["models"][0]["nodes"])


@pytest.mark.real_model
def test_a_real_model_answers_as_in_transformers_and_computes_only_what_is_new(swarm, chat):
    name, system = "HuggingFaceTB/SmolLM2-135M-Instruct", "Answer in one short sentence."
    node, _ = swarm.serve(name, ["0:15", "15:30"], metrics=":0", **EXACT)
    reference = Reference(name, system, new_tokens=24)
    terminal = chat(name, system=system, max_new_tokens=24, no_speculation=True)
    for question in ("What is the capital of France?", "And of Italy? Très bien 🌱"):
        terminal.check(question, reference.ask(question))
        # These nodes have no prefix cache. Each token but the last has been computed just once.
        wait_for("the count", lambda: computed_tokens(node) >= len(reference.ids) - 1)
        assert computed_tokens(node) == len(reference.ids) - 1


def test_editing_history_and_several_lines(swarm, talker, chat):
    swarm.serve(talker, ["0:4"], **EXACT)
    reference, terminal = Reference(talker), chat(talker)
    edited = f"é🌱x你{LEFT}{BACKSPACE}{LEFT}a"
    assert CUT in terminal.check(edited, reference.ask("éa🌱你"))
    terminal.check(UP, reference.ask("éa🌱你"))
    terminal.check("\x1b[200~one\rtwo\r\n\r\n/exit\x1b[201~!", reference.ask("one\ntwo\n\n/exit!"))
    terminal.type("first\\\r")
    terminal.read_until(r"\.\.\. ")
    terminal.check("second", reference.ask("first\nsecond"))

    terminal.type("dropped\\\r")
    terminal.read_until(r"\.\.\. ")
    terminal.type("this too")
    terminal.read_until("this too")
    terminal.check(f"{LEFT}{CTRL_C}kept", reference.ask("kept"))
    terminal.type(CTRL_D)
    assert terminal.process.wait(60) == 0
    assert terminal.modes() == terminal.first_modes


def test_commands(swarm, talker, chat):
    swarm.serve(talker, ["0:4"], **EXACT)
    reference, terminal = Reference(talker, "Be brief."), chat(talker, system="Be brief.")
    first = reference.ask("/usr/bin is what?")
    terminal.check("/usr/bin is what?", first)
    terminal.check("/clear", "[the conversation starts afresh]")
    terminal.check("/claer", "[there is no command /claer; /help lists them]")
    terminal.check("/help", "/help   show this")
    terminal.check("/usr/bin is what?", first)
    terminal.type("/exit\r")
    assert terminal.process.wait(60) == 0


def test_a_kill_at_the_prompt_leaves_the_terminal_as_it_was(swarm, talker, chat):
    swarm.serve(talker, ["0:4"], **EXACT)
    terminal = chat(talker)
    terminal.process.terminate()
    assert terminal.process.wait(60) == -signal.SIGTERM
    assert terminal.modes() == terminal.first_modes
    terminal.read_until(r"\x1b\[\?2004l")


def test_ctrl_c_ends_a_wait_for_nodes_or_for_a_prompt(swarm, talker, chat):
    (first,) = swarm.serve(talker, ["0:2"], metrics=":0", **EXACT)
    reference, terminal = Reference(talker), chat(talker, timeout="1h")

    def interrupt():
        terminal.type(CTRL_C)
        assert "[stopped]" in terminal.wait_for_prompt()

    terminal.type("Nobody has the last blocks\r")
    terminal.read_until("waiting for nodes")
    interrupt()

    (last,) = swarm.serve(talker, ["2:4"], **EXACT)
    terminal.check("Hello", reference.ask("Hello"))
    last.freeze()
    terminal.type("A long prompt. " * 20 + "\r")
    wait_for("the prompt to be under way", lambda: computed_tokens(first) > 64)
    interrupt()
    last.thaw()
    wait_for("the nodes to drop the prompt", lambda: sessions(swarm) == 0)
    terminal.check("Again", reference.ask("Again"))


def test_an_answer_that_is_stopped_stays_as_far_as_it_came(swarm, talker, chat):
    # It cannot end before the signal: the node dies once it has had some twenty tokens more.
    prompt_tokens = len("_user:Hello__assistant:")
    swarm.start().wait_ready()
    wired = WiredNode(swarm, talker, blocks="0:4", **EXACT)
    whole = Reference(talker, new_tokens=40).ask("Hello")
    terminal = chat(talker, max_new_tokens=40, timeout="1h", no_speculation=True)
    wired.fuse = (prompt_tokens + 20) * BYTES_PER_TOKEN
    terminal.type("Hello\r")
    terminal.read_until("Hello\r\n")
    begun = terminal.read_until(r"\d\d:\d\d:\d\d\.\d+ ")
    assert 0 < len(begun) < len(whole)
    assert whole.startswith(begun)
    terminal.type(CTRL_C)
    assert "[stopped]" in terminal.wait_for_prompt()

    swarm.serve(talker, ["0:4"], **EXACT)
    reference = Reference(talker, new_tokens=40)
    reference.messages = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": begun},
    ]
    terminal.check("Go on", reference.ask("Go on"))


def test_an_idle_session_and_a_lost_node_lose_no_turn(swarm, talker, chat):
    _, last = swarm.serve(talker, ["0:2", "2:4"], session_timeout="500ms", **EXACT)
    reference, terminal = Reference(talker), chat(talker, timeout="2s")
    terminal.check("One", reference.ask("One"))
    wait_for("the session to time out", lambda: sessions(swarm) == 0)
    terminal.check("Two", reference.ask("Two"))

    last.kill()
    terminal.type("Three é\r")
    assert "[no node serves blocks 2:4" in terminal.wait_for_prompt()
    swarm.serve(talker, ["2:4"], **EXACT)
    terminal.check("", reference.ask("Three é"))


def test_a_full_context_leaves_out_the_oldest_turns(swarm, talker, chat):
    swarm.serve(talker, ["0:4"], **EXACT)
    reference, terminal = Reference(talker, "Be brief."), chat(talker, system="Be brief.")
    for question in ("a" * 150, "b" * 150, "c" * 20):
        assert "context" not in terminal.check(question, reference.ask(question))
    terminal.type("x" * 600 + "\r")
    assert "the model's context holds 512" in terminal.wait_for_prompt()
    del reference.messages[1:5]
    assert "no longer sees the oldest 2 turns" in terminal.check("d" * 90, reference.ask("d" * 90))
    assert "context" not in terminal.check("e", reference.ask("e"))


def piped(swarm, model, lines, **flags):
    flags = {"max_new_tokens": NEW_TOKENS, "threads": 1, **flags}
    return swarm.run("chat", model, stdin=lines, **flags)


@pytest.mark.parametrize("method", [None, "prompt"])
def test_a_pipe_gets_only_the_answers(swarm, talker, tmp_path, method):
    swarm.serve(talker, ["0:4"], **EXACT)
    reference, adapter = Reference(talker), None
    if method:
        adapted = Adapted(talker, method)
        reference.model, adapter = adapted.model, adapted.save(tmp_path / "adapter")
    done = piped(swarm, talker, "One\r\n\n/help\nTwo \\\n/clear\nOne", adapter=adapter)
    first, second = reference.ask("One"), reference.ask("Two \\")
    assert (done.returncode, done.stdout) == (0, f"{first}\n{second}\n{first}\n"), done.stderr


def test_an_answer_cannot_steer_the_terminal(swarm, tiny, tmp_path):
    fillers = [f"\x1b]0;{i}\x07\x9b2J\x08\x7f" for i in range(211)]
    model = with_tokenizer(tiny, tmp_path / "unruly", fillers)
    swarm.serve(model, ["0:4"], **EXACT)
    reference = Reference(model)
    # The second prompt spells the first answer with other tokens, so the session is rewound.
    answers = "".join(reference.ask(question) + "\n" for question in ("One", "Two"))
    assert "\x1b" in reference.messages[1]["content"]
    shown = "".join("?" if unicodedata.category(c) == "Cc" and c != "\n" else c for c in answers)
    assert piped(swarm, model, "One\nTwo\n").stdout == shown


def test_mistakes_and_failures_end_a_piped_chat(swarm, talker):
    swarm.serve(talker, ["0:2"], **EXACT)

    def check(status, naming, lines="Hello\n", **flags):
        done = piped(swarm, talker, lines, timeout="1s", **flags)
        assert (done.returncode, done.stdout) == (status, "")
        assert naming in done.stderr

    check(1, "blocks 2:4")
    check(2, "too long", "x" * 600)
    check(2, "longer than 16.0 MiB", "x" * (17 << 20))
    check(2, "context of 512", system="x" * 600)
    check(2, "top-p", top_p=2)
    (talker / "chat_template.jinja").unlink()
    check(2, "floret generate")
