#include "apps/commands.hpp"
#include "client/draft_model.hpp"

namespace floret {

std::shared_ptr<Swarm> SwarmFlags::connect() const { return connect_as_user(membership(), client); }

LanguageModel ModelFlags::open() const {
  return {model, [flags = swarm] { return flags.connect(); }, options, adapter};
}

void DecodingFlags::check() const {
  if (draft && no_speculation) refuse("give --draft or --no-speculation, not both");
  generation.check();
}

GenerationOptions DecodingFlags::options_for(const LanguageModel& model,
                                             const ComputeOptions& compute) const {
  GenerationOptions options = generation;
  if (no_speculation) options.drafter = nullptr;
  if (draft) options.drafter = std::make_shared<DraftModel>(*draft, model, compute);
  return options;
}

}  // namespace floret
