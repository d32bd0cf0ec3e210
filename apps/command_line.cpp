#include <algorithm>
#include <array>
#include <limits>

#include <CLI/CLI.hpp>

#include "apps/client_options.hpp"
#include "apps/completion/scripts.hpp"
#include "apps/help_examples.hpp"
#include "apps/train_config.hpp"
#include "runtime/base/contains.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/version.hpp"

namespace floret {
namespace {

using Command = std::function<void()>;
using Text = const std::string&;

/// A flag whose value Floret parses itself, so that it reads as it does in a config file.
CLI::Option* add_flag(CLI::App& app, Text name, Text placeholder, Text meaning,
                      const std::function<void(Text)>& take) {
  const auto take_each = [name, take](const CLI::results_t& values) {
    try {
      for (Text value : values) take(value);
    } catch (const Error& error) {
      refuse("{}: {}", name, error.what());
    }
    return true;
  };
  return app.add_option(name, take_each, meaning)
      ->type_name(name == placeholder ? "" : placeholder)
      ->take_last();
}

int parse_int(Text text) {
  const std::int64_t number = parse_integer(text);
  if (!std::in_range<int>(number)) refuse("{} is out of range", number);
  return static_cast<int>(number);
}

void add_options(CLI::App& app, const std::vector<Option>& options) {
  for (const auto& [name, placeholder, meaning, take, kind, section] : options) {
    if (kind == Option::Kind::toggle) {
      app.add_flag_callback(flag_for(name), std::bind_front(take, "on"), std::string(meaning));
      continue;
    }
    CLI::Option* flag = add_flag(app, name == "model" ? "MODEL" : flag_for(name),
                                 std::string(placeholder), std::string(meaning), take);
    if (may_repeat(kind)) flag->take_all();
    if (name == "model") flag->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  }
}

void add_swarm_flags(CLI::App& app, SwarmFlags& flags) { add_options(app, swarm_options(flags)); }

void add_model_flags(CLI::App& app, ModelFlags& flags) {
  add_options(app, model_options(flags));
  app.get_option("MODEL")->required();
}

/// Adds a subcommand, whose flags fill a `Flags` that `run` then gets.
template <class Flags, class Run>
std::pair<CLI::App&, Flags&> add_command(CLI::App& app, Command& chosen, Text name, Text purpose,
                                         Run run) {
  const auto flags = std::make_shared<Flags>();
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.callback([&chosen, flags, run] { chosen = [flags, run] { run(*flags); }; });
  return {command, *flags};
}

/// Adds a subcommand that takes a config file. Its flags are only noted, to be laid over the file.
template <class Config>
void add_configured(CLI::App& app, Command& chosen, Text name, Text purpose,
                    std::vector<Option> (*options_of)(Config&), void (*run)(const ConfigFlags&)) {
  const auto added = add_command<ConfigFlags>(app, chosen, name, purpose, run);
  ConfigFlags& flags = added.second;
  add_flag(added.first, "--config", "FILE", "JSON with any of these flags as keys, with _ for -",
           [&](Text v) { flags.config = v; });
  Config unused;
  std::vector<Option> options = options_of(unused);
  for (Option& option : options) {
    option.take = [&flags, key = option.name](Text v) { flags.overrides.push_back({key, v}); };
  }
  add_options(added.first, options);
}

void add_decoding_flags(CLI::App& command, DecodingFlags& flags, Text default_length) {
  Sampling& sampling = flags.generation.sampling;
  sampling.seed = random_id();
  add_flag(command, "--max-new-tokens", "N", "Default: " + default_length,
           [&](Text v) { flags.generation.max_new_tokens = parse_int(v); });
  // Flags are taken in this order, so a temperature that is given has the last word.
  add_flag(command, "--top-k", "K", "Sample from the K likeliest tokens", [&](Text v) {
    sampling.top_k = parse_int(v);
    sampling.temperature = 1;
  });
  add_flag(command, "--top-p", "P", "Sample from the likeliest that add up to P", [&](Text v) {
    sampling.top_p = parse_number(v);
    sampling.temperature = 1;
  });
  add_flag(command, "--temperature", "T", "0 is greedy (default: 0, or 1 with --top-k or --top-p)",
           [&](Text v) { sampling.temperature = parse_number(v); });
  add_flag(command, "--seed", "S", "Makes sampling repeatable",
           [&](Text v) { sampling.seed = static_cast<std::uint64_t>(parse_integer(v)); });
  add_flag(command, "--draft", "MODEL", "A small model that guesses ahead, instead of text lookup",
           [&](Text v) { flags.draft = v; });
  command.add_flag("--no-speculation", flags.no_speculation, "Never guess ahead");
}

void add_generate(CLI::App& app, Command& chosen) {
  const auto added =
      add_command<GenerateFlags>(app, chosen, "generate", "Stream a completion", run_generate);
  CLI::App& command = added.first;
  GenerateFlags& flags = added.second;
  add_model_flags(command, flags.model);
  add_flag(command, "--prompt", "TEXT", "The text to continue", [&](Text v) { flags.prompt = v; });
  add_flag(command, "--prompt-ids", "1,2,3", "Or its token ids; needs no tokenizer", [&](Text v) {
    auto& ids = flags.prompt_ids.emplace();
    for (const auto id : split(v, ", []\n")) ids.push_back(parse_int(std::string(id)));
  });
  add_decoding_flags(command, flags.decoding, "128");
  command.add_flag("--ignore-eos", flags.ignore_eos, "Go on past the end of the text");
  command.add_flag("--json", flags.json, "Print a JSON line for each token, and a closing one");
}

void add_chat(CLI::App& app, Command& chosen) {
  const auto added = add_command<ChatFlags>(app, chosen, "chat", "Talk to a model", run_chat);
  CLI::App& command = added.first;
  ChatFlags& flags = added.second;
  flags.decoding.generation.max_new_tokens = std::numeric_limits<int>::max();
  add_model_flags(command, flags.model);
  add_flag(command, "--system", "TEXT", "The system message (default: the template's)",
           [&](Text v) { flags.system = v; });
  add_decoding_flags(command, flags.decoding, "as many as the context holds");
}

void add_perplexity(CLI::App& app, Command& chosen) {
  const auto added =
      add_command<PerplexityFlags>(app, chosen, "perplexity", "Score a text", run_perplexity);
  CLI::App& command = added.first;
  PerplexityFlags& flags = added.second;
  add_model_flags(command, flags.model);
  add_flag(command, "--text", "FILE", "The text", [&](Text v) { flags.text = v; })->required();
  add_flag(command, "--window", "TOKENS", "Scored together (default: the context, up to 2048)",
           [&](Text v) { flags.window = parse_int(v); });
  command.add_flag("--json", flags.json, "Print JSON");
}

void add_bench(CLI::App& app, Command& chosen) {
  const auto added =
      add_command<BenchFlags>(app, chosen, "bench", "Measure a swarm's speed", run_bench);
  CLI::App& command = added.first;
  Workload& workload = added.second.workload;
  add_model_flags(command, added.second.model);
  add_flag(command, "--prompt-tokens", "N", "Of each session's random prompt (default: 256)",
           [&](Text v) { workload.prompt_tokens = parse_int(v); });
  add_flag(command, "--new-tokens", "N", "That each session makes (default: 64)",
           [&](Text v) { workload.new_tokens = parse_int(v); });
  add_flag(command, "--concurrency", "N", "Sessions at once (default: 1)",
           [&](Text v) { workload.concurrency = parse_int(v); });
  add_flag(command, "--rounds", "N", "Figures are medians over these (default: 3)",
           [&](Text v) { workload.rounds = parse_int(v); });
  command.add_flag("--json", added.second.json, "Print JSON");
}

void add_verify(CLI::App& app, Command& chosen) {
  const auto [command, flags] = add_command<VerifyFlags>(
      app, chosen, "verify", "Find the nodes that compute wrongly", run_verify);
  // It computes as each node does, so it has no use for a client's own choices.
  std::vector<Option> options = model_options(flags.model);
  std::erase_if(options, [](const Option& each) {
    return contains(std::array{"adapter", "allow_mixed", "compression", "kernels", "weights"},
                    each.name);
  });
  add_options(command, options);
  command.get_option("MODEL")->required();
  command.add_flag("--local", flags.local, "Compute every block here, even if replicas agree");
  command.add_flag("--json", flags.json, "Print JSON");
}

void add_fetch(CLI::App& app, Command& chosen) {
  const auto added = add_command<FetchFlags>(app, chosen, "fetch",
                                             "Download and pack ahead, for offline use", run_fetch);
  CLI::App& command = added.first;
  FetchFlags& flags = added.second;
  command.add_option("MODEL", flags.model, "A Hugging Face id or a folder")->required();
  add_flag(command, "--blocks", "A:B", "What a node needs for these (default: all, and --client)",
           [&](Text v) { flags.blocks = BlockRange::parse(v); });
  command.add_flag("--client", flags.client, "What a client needs: tokenizer, embeddings and head");
  add_flag(command, "--weights", "TYPE", "As for serve; int8 and int4 are packed (default: native)",
           [&](Text v) { flags.compute.weights = parse_weights(v); });
  add_flag(command, "--threads", "N", "For packing (default: every core)",
           [&](Text v) { flags.compute.threads = parse_threads(v); });
  add_flag(command, "--max-disk", "SIZE", "As for serve (default: no limit)",
           [&](Text v) { flags.max_disk = parse_size(v); });
}

void add_api(CLI::App& app, Command& chosen) {
  const auto added = add_command<ApiFlags>(app, chosen, "api",
                                           "Serve the OpenAI API and a page of the swarm", run_api);
  CLI::App& command = added.first;
  ApiFlags& flags = added.second;
  command.add_option("MODEL", flags.models, "Hugging Face ids or folders")->required();
  add_flag(command, "--listen", "HOST:PORT", "Default: 127.0.0.1:7471",
           [&](Text v) { flags.listen = Address::parse(v); });
  CLI::Option* keys =
      add_flag(command, "--api-key-file", "FILE", "Admit only these keys, one on each line",
               [&](Text v) { flags.key_file = v; });
  command.add_flag("--no-api-key", flags.no_key, "Admit anyone, even beyond loopback")
      ->excludes(keys);
  add_flag(command, "--model-name", "NAME", "The id of each MODEL in turn (default: as typed)",
           [&](Text v) { flags.names.push_back(v); })
      ->take_all();
  add_flag(command, "--adapter", "[NAME=]DIR",
           "Adapts the first MODEL, or serves that as NAME too; may repeat",
           [&](Text v) { flags.adapters.push_back(v); })
      ->take_all();
  // A node gives one client no more sessions.
  add_flag(command, "--max-concurrent", "N", "Answers that are made at once (default: 64)",
           [&](Text v) { flags.max_concurrent = parse_within(v, 1, 256); });
  std::vector<Option> shared = model_options(flags.client);
  std::erase_if(shared, [](const Option& each) { return each.kind == Option::Kind::model; });
  add_options(command, shared);
}

void add_agent(CLI::App& app, Command& chosen) {
  const auto added = add_command<AgentFlags>(app, chosen, "agent",
                                             "Run the nodes that `cluster up` asks for", run_agent);
  CLI::App& command = added.first;
  AgentFlags& flags = added.second;
  add_flag(command, "--credentials", "DIR", "The agents' bundle, from `cluster init`", [&](Text v) {
    flags.credentials = v;
  })->required();
  add_flag(command, "--listen", "HOST:PORT",
           "Its nodes use that host too (default: 127.0.0.1:7472)",
           [&](Text v) { flags.listen = Address::parse(v); });
  add_flag(command, "--state-dir", "DIR",
           "Keeps its nodes across restarts (default: in FLORET_HOME)",
           [&](Text v) { flags.state_dir = v; });
}

void add_cluster(CLI::App& app, Command& chosen) {
  CLI::App& cluster = *app.add_subcommand("cluster", "Run nodes on other machines, from one file");
  cluster.require_subcommand(1);
  const auto add = [&](Text name, Text purpose, auto run) {
    const auto added = add_command<ClusterFlags>(cluster, chosen, name, purpose, run);
    const std::string path = name == "init" ? "DIR" : "FILE";
    add_flag(added.first, path, path, name == "init" ? "Where to put them" : "The cluster, as JSON",
             [&flags = added.second](Text v) { flags.path = v; })
        ->required()
        ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
    return added;
  };
  const auto add_timeout = [](const std::pair<CLI::App&, ClusterFlags&>& added) {
    return add_flag(added.first, "--timeout", "TIME",
                    "Give up when no node gets further for so long (default: 30m)",
                    [&flags = added.second](Text v) { flags.timeout = parse_duration(v); });
  };
  const auto init = add("init", "Make a cluster's credentials", [](const ClusterFlags& flags) {
    run_cluster_init(flags.path, flags.renew);
  });
  init.first.add_flag("--renew", init.second.renew, "Issue new certificates from the CA in DIR");

  const auto up = add("up", "Make the agents run what the file says", run_cluster_up);
  CLI::Option* dry_run = up.first.add_flag("--dry-run", up.second.dry_run, "Only print the plan");
  up.first.add_flag("--json", up.second.json, "Print that as JSON")->needs(dry_run);
  CLI::Option* timeout = add_timeout(up);
  up.first.add_flag("--watch", up.second.watch, "Stay, and replace the blocks of a lost machine")
      ->excludes(dry_run, timeout);

  const auto status = add("status", "Show each agent and node", run_cluster_status);
  status.first.add_flag("--json", status.second.json, "Print JSON");
  add_timeout(add("down", "Drain and stop every node", run_cluster_down));
}

void add_small_commands(CLI::App& app, Command& chosen) {
  // It needs no swarm, but takes the flags of every client, so that scripts can pass them to all.
  const auto tokenize =
      add_command<ModelFlags>(app, chosen, "tokenize", "Print the token ids of the text on stdin",
                              [](const ModelFlags& flags) { run_tokenize(flags.model); });
  tokenize.first.add_option("MODEL", tokenize.second.model, "A Hugging Face id or a folder")
      ->required();
  add_swarm_flags(tokenize.first, tokenize.second.swarm);

  const auto status = add_command<StatusFlags>(app, chosen, "status",
                                               "Show models, coverage and nodes", run_status);
  add_swarm_flags(status.first, status.second.swarm);
  status.first.add_flag("--json", status.second.json, "Print JSON");

  const auto invite = add_command<SwarmFlags>(
      app, chosen, "invite", "Print the secret string that lets another machine join", run_invite);
  add_swarm_flags(invite.first, invite.second);

  app.add_subcommand("join", "Take in an invitation from stdin")->callback([&] {
    chosen = run_join;
  });
}

std::string completion_script(Text shell, const completion::Outline& outline) {
  if (shell == "bash") return completion::bash_script(outline);
  if (shell == "zsh") return completion::zsh_script(outline);
  if (shell == "fish") return completion::fish_script(outline);
  refuse("'{}' is not one of bash, zsh and fish", printable(shell, 80));
}

void add_completion(CLI::App& app, Command& chosen) {
  CLI::App& command = *app.add_subcommand("completion", "Print a shell's script for the Tab key");
  const auto choose = [&](Text shell) {
    chosen = [script = completion_script(shell, completion::outline_of(app))] { print(script); };
  };
  add_flag(command, "SHELL", "SHELL", "bash, zsh or fish", choose)
      ->required()
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the commands are nested.
void add_examples(CLI::App& command, Text path) {
  command.footer(help_examples(path));
  for (CLI::App* below : command.get_subcommands({})) {
    add_examples(*below, path + " " + below->get_name());
  }
}

}  // namespace

Command parse_command_line(int argc, const char* const* argv) {
  CLI::App app("Runs a language model across several machines.", "floret");
  app.get_formatter()->column_width(36);
  app.set_version_flag("--version",
                       fmt::format("floret {} (protocol {})", release_version(), protocol_version));
  app.require_subcommand(0, 1);
  Command chosen = [] { refuse("name a command; `floret --help` lists them"); };
  add_configured(app, chosen, "serve", "Run a node", node_options, run_serve);
  add_generate(app, chosen);
  add_chat(app, chosen);
  add_perplexity(app, chosen);
  add_configured(app, chosen, "train", "Fine-tune through the swarm", train_options, run_train);
  add_bench(app, chosen);
  add_verify(app, chosen);
  add_small_commands(app, chosen);
  add_fetch(app, chosen);
  add_api(app, chosen);
  add_agent(app, chosen);
  add_cluster(app, chosen);
  add_completion(app, chosen);
  add_examples(app, app.get_name());
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    return [text = std::string(version.what())] { print(text + "\n"); };
  } catch (const CLI::Success&) {
    return [text = app.help()] { print(text); };
  } catch (const CLI::ParseError& error) {
    refuse("{}; see --help", error.what());
  }
  return chosen;
}

}  // namespace floret
