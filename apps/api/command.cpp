#include <semaphore>

#include <malloc.h>

#include "apps/api/service.hpp"
#include "apps/commands.hpp"
#include "apps/stop_signals.hpp"
#include "runtime/base/log.hpp"

namespace floret {
namespace {

using api::ServedModel;

struct Wanted {
  std::string id;
  std::string model;
  std::optional<std::string> adapter;
};

/// The models as typed, and then the first one with each adapter that has a name.
std::vector<Wanted> wanted_by(const ApiFlags& flags) {
  if (!flags.names.empty() && flags.names.size() != flags.models.size()) {
    refuse("give --model-name once for each MODEL, or not at all");
  }
  std::vector<Wanted> wanted;
  wanted.reserve(flags.models.size() + flags.adapters.size());
  for (const std::string& model : flags.models) {
    wanted.push_back({flags.names.empty() ? model : flags.names[wanted.size()], model});
  }
  for (const std::string& adapter : flags.adapters) {
    const std::size_t equals = adapter.find('=');
    if (equals != std::string::npos && !std::filesystem::exists(adapter)) {
      wanted.push_back(
          {adapter.substr(0, equals), flags.models.front(), adapter.substr(equals + 1)});
    } else if (std::exchange(wanted.front().adapter, adapter)) {
      refuse("several adapters need names, as in --adapter NAME=DIR");
    }
  }
  for (const Wanted& each : wanted) {
    if (each.id.empty() || std::ranges::count(wanted, each.id, &Wanted::id) > 1) {
      refuse("each model and adapter needs a name of its own, and '{}' is not one", each.id);
    }
  }
  return wanted;
}

std::shared_ptr<const api::Language> language_of(const LanguageModel& model) {
  const Tokenizer tokenizer = load_tokenizer(model.repository());
  return std::make_shared<const api::Language>(
      model.repository(), tokenizer, model.end_tokens(tokenizer), model.shape().vocab_size);
}

std::vector<ServedModel> open_all(const std::vector<Wanted>& wanted, const ModelOptions& options,
                                  const LanguageModel::Connect& connect) {
  std::vector<ServedModel> served;
  for (const auto& [id, name, adapter] : wanted) {
    const auto model = std::make_shared<LanguageModel>(name, connect, options, adapter);
    std::shared_ptr<const api::Language> language;
    for (std::size_t i = 0; i < served.size(); ++i) {
      if (wanted[i].model != name) continue;
      language = served[i].language;
      model->share_ends_with(*served[i].model);
    }
    served.push_back(
        {id, model, language ? language : language_of(*model), model->context_length()});
  }
  return served;
}

}  // namespace

void run_api(const ApiFlags& flags) {
  // Each answer has a thread, and any of them may allocate a whole batch's logits. Left alone,
  // malloc would come to keep that much in each of its arenas, of which it makes eight a core.
  ::mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe): no other thread has started.
  if (!flags.listen.is_loopback() && !flags.key_file && !flags.no_key) {
    refuse("anyone who reaches {} could use the swarm; give --api-key-file, or --no-api-key",
           to_string(flags.listen));
  }
  api::Gate gate(flags.key_file, flags.listen.host);
  const std::vector<Wanted> wanted = wanted_by(flags);

  const StopSignals signals;
  std::atomic<bool> is_serving = false;
  std::binary_semaphore stopped(0);
  const std::jthread listener = signals.listen([&](int signal) {
    if (!is_serving.exchange(false)) signals.die_of(signal);
    stopped.release();
  });

  const auto swarm =
      std::async(std::launch::deferred, [&] { return flags.client.swarm.connect(); }).share();
  auto models = open_all(wanted, flags.client.options, [swarm] { return swarm.get(); });
  const api::Service service(flags.listen, std::move(gate), flags.max_concurrent, swarm.get(),
                             std::move(models));
  is_serving = true;
  log::info("the page is at http://{0}/, and the API at http://{0}/v1",
            to_string(service.address()));
  print(fmt::format("ready {}\n", to_string(service.address())));
  stopped.acquire();
}

}  // namespace floret
