#include "runtime/transport/switchboard.hpp"

#include "runtime/base/greediest.hpp"

namespace floret {

// ZeroMQ reports a connection's end before it closes the descriptor. So once all reports are read,
// each line is attached to the connection that it was made for.
void Switchboard::update(Time now) {
  bool anyone_came = false;
  while (const auto report = monitor_.next()) {
    lines_.erase(report->descriptor);
    if (report->event != ZMQ_EVENT_ACCEPTED) continue;
    const auto line = std::make_shared<TcpLine>();
    line->attach(report->descriptor);
    lines_[report->descriptor] = {line, line->remote_host(), now};
    anyone_came = true;
  }
  if (anyone_came) limit_strangers();
}

// The oldest of the busiest address goes, so a flood from one place shuts no other out.
void Switchboard::limit_strangers() {
  if (lines_.size() <= max_strangers_) return;
  std::vector<int> strangers;
  for (const auto& [descriptor, entry] : lines_) {
    if (entry.is_stranger()) strangers.push_back(descriptor);
  }
  std::ranges::stable_sort(strangers, {}, [&](int each) { return lines_.at(each).accepted; });
  std::vector<Holding<std::string_view>> holdings;
  holdings.reserve(strangers.size());
  for (const int descriptor : strangers) holdings.push_back({lines_.at(descriptor).host, 1});
  std::vector<int> unwanted;
  while (strangers.size() - unwanted.size() > max_strangers_) {
    const std::size_t oldest = greediest(holdings);
    holdings[oldest].amount = 0;
    unwanted.push_back(strangers[oldest]);
  }
  for (const int descriptor : unwanted) lines_.extract(descriptor).mapped().line->cut();
}

std::shared_ptr<TcpLine> Switchboard::claim(int descriptor, Time now) {
  update(now);
  const auto found = lines_.find(descriptor);
  return found == lines_.end() ? std::make_shared<TcpLine>() : found->second.line;
}

void Switchboard::sweep(Time now) {
  std::erase_if(lines_, [&](const auto& item) {
    const Entry& entry = item.second;
    const bool is_late = entry.is_stranger() && now - entry.accepted > time_to_prove;
    if (is_late) entry.line->cut();
    return is_late;
  });
}

std::vector<Backlog> Switchboard::backlogs() const {
  std::vector<Backlog> all;
  for (const auto& [descriptor, entry] : lines_) {
    const TcpLine* line = entry.line.get();
    if (entry.is_stranger()) all.push_back({{}, line->backlog(), [line] { line->cut(); }});
  }
  return all;
}

}  // namespace floret
