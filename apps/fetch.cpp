#include <array>

#include "apps/commands.hpp"
#include "kernels/stock.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

// The cache also notes the ones that a model lacks, so offline nothing is left to guess.
constexpr std::array text_files{"tokenizer.json", "tokenizer_config.json",
                                "special_tokens_map.json", "chat_template.jinja",
                                "additional_chat_templates/tool_use.jinja"};

}  // namespace

void run_fetch(const FetchFlags& flags) {
  const auto repository = Repository::open(flags.model, {}, {.max_disk = flags.max_disk});
  const auto checkpoint = std::make_shared<const Checkpoint>(repository);
  const Model model(checkpoint, flags.compute);
  const ModelCard card = describe_model(*checkpoint, model.shape());
  if (flags.blocks) check_range(*flags.blocks, card);

  const bool for_client = flags.client || !flags.blocks;
  if (for_client) {
    for (const char* file : text_files) repository->read(file);
  }
  const BlockRange unless_named{0, flags.client ? 0 : card.num_blocks};
  Stock::fetch(model, flags.blocks.value_or(unless_named), for_client);
  print(fmt::format("{}\n", card.revision.empty() ? flags.model : card.name + "@" + card.revision));
}

}  // namespace floret
