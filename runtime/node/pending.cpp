#include "runtime/node/pending.hpp"

#include "runtime/base/log.hpp"
#include "runtime/scheduling/task.hpp"
#include "runtime/wire/refusal.hpp"

namespace floret {

Pending::~Pending() {
  if (network_.expired()) return;
  try {
    turn_away({Fault::gone, "the node dropped the request while it stopped or restarted a part"});
  } catch (const std::exception& error) {
    log::write(log::Level::warn, error.what());
  }
}

const PeerId& Pending::concerns() const {
  const auto* step = message.as<Step>();
  return step ? step->owner : caller.peer;
}

bool Pending::is_urgent() const {
  const auto* step = message.as<Step>();
  if (step == nullptr) return message.as<Cancel>() != nullptr;
  return is_short(step->rows);
}

void Pending::turn_away(const Failure& cause) {
  const auto network = std::exchange(network_, {}).lock();
  if (!network) return;
  if (const auto news = refusal_of(message.id, message.body, cause)) {
    network->transport.reply(caller.connection, Parcel(*news));
  }
}

void Pending::send_as_reply() {
  if (const auto network = network_.lock()) {
    network->transport.reply(caller.connection, Parcel(message));
  }
  dealt_with();
}

}  // namespace floret
