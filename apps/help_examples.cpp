#include "apps/help_examples.hpp"

#include <array>

#include <fmt/format.h>

namespace floret {
namespace {

struct Example {
  std::string_view command;
  std::string_view purpose;
  std::string_view line;
};

constexpr auto examples = std::to_array<Example>({
    {"floret", "Run a node, and leave it running",
     "floret serve HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"floret", "In another terminal, talk to its model",
     "floret chat HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"floret", "See a command's flags and examples", "floret serve --help"},

    {"floret serve", "Serve as many blocks as fit in 6 GiB, and let other machines connect",
     "floret serve HuggingFaceTB/SmolLM2-135M-Instruct --max-memory 6GiB --listen 0.0.0.0:7470"},
    {"floret serve", "Serve the first half of the model, quantized",
     "floret serve HuggingFaceTB/SmolLM2-135M-Instruct --blocks 0:15 --weights int8"},
    {"floret serve", "Take the settings from a file, but for one",
     "floret serve --config config.json --threads 4"},

    {"floret generate", "Continue a text greedily",
     R"(floret generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt "The capital of France is")"},
    {"floret generate", "Sample repeatably, with a line of JSON for each token",
     R"(floret generate gpt2 --prompt "Once upon a time" --top-p 0.9 --seed 1 --json)"},

    {"floret chat", "Talk on the terminal; Ctrl-D ends it",
     R"(floret chat HuggingFaceTB/SmolLM2-135M-Instruct --system "Answer in one sentence.")"},
    {"floret chat", "Ask from a script",
     R"(echo "Name a colour." | floret chat HuggingFaceTB/SmolLM2-135M-Instruct)"},

    {"floret perplexity", "Score a text in windows of 512 tokens",
     "floret perplexity gpt2 --text article.txt --window 512"},
    {"floret perplexity", "Score it with the adapter in the folder `tuned`",
     "floret perplexity gpt2 --text article.txt --adapter tuned --json"},

    {"floret train", "Train LoRA, into a folder that --adapter takes",
     "floret train gpt2 --data examples.jsonl --method lora --out tuned"},
    {"floret train", "Train a prompt for 200 steps",
     "floret train gpt2 --data examples.jsonl --method prompt --steps 200 --out prompted"},
    {"floret train", "Go on with an interrupted run whose settings are in a file",
     "floret train --config train.json --data examples.jsonl --out tuned --resume"},

    {"floret bench", "Time one session with a long prompt",
     "floret bench HuggingFaceTB/SmolLM2-135M-Instruct --prompt-tokens 2048"},
    {"floret bench", "Time eight sessions at once",
     "floret bench HuggingFaceTB/SmolLM2-135M-Instruct --concurrency 8 --json"},

    {"floret verify", "Check every node of a model",
     "floret verify HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"floret verify", "Check one node against this machine",
     "floret verify HuggingFaceTB/SmolLM2-135M-Instruct --allow 127.0.0.1:7470 --local"},

    {"floret tokenize", "Print the ids of a text",
     R"(printf "Hello, world" | floret tokenize gpt2)"},
    {"floret tokenize", "Or of a file", "floret tokenize gpt2 < article.txt"},

    {"floret status", "Draw which nodes serve which blocks", "floret status"},
    {"floret status", "Ask another swarm, for a script",
     "floret status --join 192.168.1.20:7470 --swarm-key swarm.key --json"},

    {"floret invite", "Print the line to paste into `floret join` on the other machine",
     "floret invite"},
    {"floret invite", "Or hand it over in a file that only you can read",
     "(umask 077; floret invite > invitation.txt)"},

    {"floret join", "Paste the line that `floret invite` printed", "floret join"},
    {"floret join", "Or read it from a file", "floret join < invitation.txt"},

    {"floret fetch", "Download all that nodes and clients need",
     "floret fetch HuggingFaceTB/SmolLM2-135M-Instruct"},
    {"floret fetch", "Download one node's blocks, and pack them as int4",
     "floret fetch HuggingFaceTB/SmolLM2-135M-Instruct --blocks 0:15 --weights int4"},

    {"floret api", R"(Serve a model as "smol" at http://127.0.0.1:7471/v1)",
     "floret api HuggingFaceTB/SmolLM2-135M-Instruct --model-name smol"},
    {"floret api", "Serve a model, and its adapter as a second one, to whoever has a key",
     "floret api gpt2 --adapter todo=tuned --listen 0.0.0.0:7471 --api-key-file api.key"},

    {"floret agent", "Await the operator, with a copy of the agents' bundle from `cluster init`",
     "floret agent --credentials ~/agent --listen 0.0.0.0:7472"},

    {"floret cluster", "Make the credentials, then start `floret agent` on each machine",
     "floret cluster init credentials"},
    {"floret cluster", "Start the nodes that the file describes", "floret cluster up cluster.json"},
    {"floret cluster", "Stop them", "floret cluster down cluster.json"},

    {"floret cluster init", "Make a CA, and the bundles of the agents and the operator",
     "floret cluster init credentials"},
    {"floret cluster init", "Replace their certificates before they expire",
     "floret cluster init credentials --renew"},

    {"floret cluster up", "See which machine would get which blocks",
     "floret cluster up cluster.json --dry-run"},
    {"floret cluster up", "Carry that out, and stay to replace a machine that dies",
     "floret cluster up cluster.json --watch"},

    {"floret cluster status", "List the agents and their nodes",
     "floret cluster status cluster.json"},

    {"floret cluster down", "Stop the nodes; the agents stay", "floret cluster down cluster.json"},

    {"floret completion", "In bash, or in ~/.bashrc", "source <(floret completion bash)"},
    {"floret completion", "In zsh, or in ~/.zshrc", "source <(floret completion zsh)"},
    {"floret completion", "In fish, or in its config.fish", "floret completion fish | source"},
});

}  // namespace

std::string help_examples(std::string_view command) {
  std::string text = "Examples:";
  for (const Example& each : examples) {
    if (each.command == command) text += fmt::format("\n  # {}\n  {}", each.purpose, each.line);
  }
  return text;
}

}  // namespace floret
