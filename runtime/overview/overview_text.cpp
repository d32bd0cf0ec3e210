#include "runtime/overview/overview_text.hpp"

#include <algorithm>

#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/base/columns.hpp"
#include "runtime/base/environment.hpp"
#include "runtime/base/error.hpp"

namespace floret {
namespace {

using Node = Overview::Node;

constexpr int least_columns = 32;
constexpr int widest_name = 24;
constexpr std::string_view coverage_label = "copies";

struct Mark {
  std::string_view unicode;
  std::string_view ascii;
  int colour;  ///< As the terminal's escape sequence numbers it.
};

constexpr Mark online_mark{"▇", "#", 32};
constexpr Mark joining_mark{"░", "+", 33};
constexpr Mark leaving_mark{"▒", "-", 33};
constexpr Mark silent_mark{"×", "x", 31};
constexpr Mark empty_mark{"·", ".", 2};
constexpr Mark gap_mark{"!", "!", 31};

const Mark& mark_of(const Node& node) {
  if (node.silence) return silent_mark;
  if (node.is_online()) return online_mark;
  return node.info.record.state == NodeState::joining ? joining_mark : leaving_mark;
}

std::string address_of(const Node& node) { return to_string(node.info.record.endpoint.address); }

std::string label_of(const Node& node) {
  return node.info.name.empty() ? address_of(node) : node.info.name;
}

template <class Text>
int widest(std::span<const Node> nodes, Text text) {
  int columns = 0;
  for (const Node& node : nodes) columns = std::max(columns, columns_of(text(node)));
  return columns;
}

/// A row for each node, and a cell for each block: two if there is room, a shared one if not.
class BlockMap {
public:
  BlockMap(const Overview::Model& model, const TextStyle& style)
      : model_(model), style_(style), depth_(model.card.num_blocks) {
    label_columns_ = std::clamp<int>(widest(model.nodes, label_of), coverage_label.size(),
                                     std::min(widest_name, style.columns / 4));
    const int room = style.columns - label_columns_ - widest(model.nodes, caption_of) - 4;
    cells_ = 2 * depth_ <= room ? 2 * depth_ : std::clamp(room, 1, depth_);
  }

  std::string draw() const {
    std::string text = start_row("") + ruler() + "\n";
    for (const Node& node : model_.nodes) text += row(node);
    return text + coverage_row();
  }

private:
  static std::string caption_of(const Node& node) {
    const std::string blocks = to_string(node.info.record.blocks);
    if (const auto progress = node.progress()) {
      const int percent = std::min(static_cast<int>(*progress * 100), 99);
      return fmt::format("{} {} {}%", blocks, node.state(), percent);
    }
    return node.is_online() ? blocks : fmt::format("{} {}", blocks, node.state());
  }

  BlockRange blocks_in(int cell) const {
    const int begin = cell * depth_ / cells_;
    return {begin, std::max(begin + 1, (cell + 1) * depth_ / cells_)};
  }

  std::string start_row(std::string_view label) const {
    return fmt::format("  {} ", fit_columns(label, label_columns_));
  }

  std::string run_of(const Mark& mark, int count) const {
    std::string run;
    for (int i = 0; i < count; ++i) run += style_.unicode ? mark.unicode : mark.ascii;
    return style_.colour && count > 0 ? fmt::format("\x1b[{}m{}\x1b[0m", mark.colour, run) : run;
  }

  std::string ruler() const {
    std::string text;
    for (int cell = 0; cell < cells_; cell += 10) {
      const std::string number = std::to_string(blocks_in(cell).begin);
      if (cell + std::ssize(number) <= cells_) text.append(cell - text.size(), ' ').append(number);
    }
    return text;
  }

  std::string row(const Node& node) const {
    const BlockRange blocks = node.info.record.blocks;
    int before = 0;
    int held = 0;
    for (int cell = 0; cell < cells_; ++cell) {
      before += blocks_in(cell).end <= blocks.begin ? 1 : 0;
      held += blocks_in(cell).overlap(blocks).empty() ? 0 : 1;
    }
    return fmt::format("{}{}{}{} {}\n", start_row(label_of(node)), run_of(empty_mark, before),
                       run_of(mark_of(node), held), run_of(empty_mark, cells_ - before - held),
                       caption_of(node));
  }

  // A shared cell shows its worst block, so no gap is hidden.
  std::string coverage_row() const {
    const std::vector<int> coverage = model_.coverage();
    std::string text = start_row(coverage_label);
    for (int cell = 0; cell < cells_; ++cell) {
      const auto [begin, end] = blocks_in(cell);
      const int copies = *std::min_element(coverage.begin() + begin, coverage.begin() + end);
      if (copies == 0) {
        text += run_of(gap_mark, 1);
      } else if (cells_ > depth_ && cell % 2 == 1) {
        text += ' ';
      } else {
        text += copies > 9 ? "+" : std::to_string(copies);
      }
    }
    return text + "\n";
  }

  const Overview::Model& model_;
  const TextStyle& style_;
  int depth_;
  int label_columns_ = 0;
  int cells_ = 0;
};

std::string figures_of(const Node& node) {
  const NodeInfo& info = node.info;
  const NodeRecord& record = info.record;
  if (node.silence) return fmt::format("{}: {}", node.state(), *node.silence);
  if (!record.model) {
    return fmt::format("{}, {}", node.state(),
                       record.experts > 0 ? fmt::format("{} experts", record.experts) : "no model");
  }
  return fmt::format("{} {}, {:.0f} blocks/s, {} of cache free, {} queued, {} tokens reused",
                     record.arithmetic.weights, record.arithmetic.device, record.blocks_per_second,
                     format_size(info.cache_free), info.queued, info.reused_tokens);
}

std::string list_nodes(std::span<const Node> nodes, int columns) {
  const auto name = [](const Node& node) { return node.info.name; };
  const int name_columns = std::min(widest(nodes, name), widest_name);
  const int address_columns = widest(nodes, address_of);
  std::string text;
  for (const Node& node : nodes) {
    const int padding = std::max(name_columns - columns_of(node.info.name), 0);
    text += fmt::format("  {}{} {}  {}\n", node.info.name, std::string(padding, ' '),
                        fit_columns(address_of(node), address_columns), figures_of(node));
    if (!node.info.last_error.empty()) {
      text += fmt::format("      last error: {}\n", node.info.last_error);
    }
  }
  return wrap_lines(text, columns);
}

std::string headline_of(const Overview::Model& model) {
  const std::vector<BlockRange> gaps = model.gaps();
  return fmt::format("{} ({:.12}): {} blocks, {}\n", model.card.name, model.card.digest,
                     model.card.num_blocks,
                     gaps.empty() ? "all served" : "MISSING " + to_string(gaps));
}

bool has_utf8_locale() {
  for (const char* variable : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    if (const auto locale = environment(variable)) {
      return locale->find("UTF-8") != std::string::npos ||
             locale->find("utf8") != std::string::npos;
    }
  }
  return false;
}

}  // namespace

TextStyle TextStyle::of_output() {
  TextStyle style;
  if (::isatty(STDOUT_FILENO) == 0) return style;
  winsize window{};
  const bool known = ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  style.columns = known ? window.ws_col : 80;
  style.colour = !environment("NO_COLOR") && environment("TERM") != "dumb";
  style.unicode = has_utf8_locale();
  return style;
}

std::string overview_as_text(const Overview& overview, const TextStyle& style) {
  TextStyle usable = style;
  usable.columns = std::max(style.columns, least_columns);
  std::vector<std::string> parts;
  for (const Overview::Model& model : overview.models) {
    parts.push_back(wrap_lines(headline_of(model), usable.columns) +
                    BlockMap(model, usable).draw());
    parts.push_back(list_nodes(model.nodes, usable.columns));
  }
  if (!overview.others.empty()) {
    parts.push_back("other nodes\n" + list_nodes(overview.others, usable.columns));
  }
  std::string text;
  for (const std::string& part : parts) text += (text.empty() ? "" : "\n") + part;
  return text;
}

}  // namespace floret
