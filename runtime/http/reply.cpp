#include "runtime/http/reply.hpp"

#include "runtime/http/reply_slot.hpp"

namespace floret::http {

// The copies share a count of their own, apart from the connection's hold on the slot.
Reply::Reply(const std::shared_ptr<ReplySlot>& slot)
    : slot_(slot.get(), [slot](ReplySlot*) { slot->abandon(); }) {}

void Reply::send(Response response) const { slot_->start(std::move(response), false); }

void Reply::begin(Response response) const { slot_->start(std::move(response), true); }

bool Reply::write(std::string_view piece) const { return slot_->write(piece); }

void Reply::end() const { slot_->end(); }

std::stop_token Reply::client_gone() const { return slot_->client_gone(); }

}  // namespace floret::http
