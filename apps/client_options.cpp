#include "apps/client_options.hpp"

namespace floret {

using Text = const std::string&;
using enum Option::Kind;

std::vector<Option> swarm_options(SwarmFlags& flags) {
  return {
      {"join", "PEER", "HOST:PORT of any member, or an invitation; may repeat",
       [&](Text v) { flags.join.push_back(v); }, list},
      {"swarm_key", "FILE", "The swarm's secret", [&](Text v) { flags.swarm_key = v; }, path},
      {"timeout", "TIME", "The wait for a usable route (default: 30s)",
       [&](Text v) { flags.client.timeout = parse_duration(v); }},
  };
}

std::vector<Option> model_options(ModelFlags& flags) {
  ComputeOptions& compute = flags.options.compute;
  ClientOptions& client = flags.swarm.client;
  std::vector<Option> options{
      {"model", "MODEL", "A Hugging Face id or a folder", [&](Text v) { flags.model = v; }, model},
      {"adapter", "DIR", "A PEFT folder or Hub id, or the name of one that nodes preload",
       [&](Text v) { flags.adapter = v; }, model},
      {"allow", "HOST:PORT", "Use only these nodes; may repeat",
       [&](Text v) { client.allowed.push_back(Address::parse(v)); }, list},
      {"block", "HOST:PORT", "Never use these nodes; may repeat",
       [&](Text v) { client.blocked.push_back(Address::parse(v)); }, list},
      {"allow_mixed", "", "Let a route mix weight types",
       [&](Text v) { client.allow_mixed = parse_switch(v); }, toggle},
      {"compression", "ENCODING", "Of the input that it sends, as for serve (default: none)",
       [&](Text v) { client.compression = parse_encoding(v); }},
      {"threads", "N", "For the embeddings and the head (default: every core)",
       [&](Text v) { compute.threads = parse_threads(v); }},
      {"weights", "TYPE", "Theirs: native, f32, bf16, f16, int8 or int4 (default: the route's)",
       [&](Text v) {
         compute.weights = parse_weights(v);
         flags.options.weights_follow_route = false;
       }},
      {"kernels", "FORM", "Theirs: tuned, or libtorch for the reference",
       [&](Text v) { compute.kernels = parse_kernels(v); }},
  };
  const std::vector<Option> swarm = swarm_options(flags.swarm);
  options.insert(options.begin() + 1, swarm.begin(), swarm.end());
  return options;
}

}  // namespace floret
