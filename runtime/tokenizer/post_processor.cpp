#include "runtime/tokenizer/post_processor.hpp"

#include <fmt/core.h>

namespace floret {
namespace {

constexpr std::size_t most_tokens = 256;

void check_size(const PostProcessor& frame, const Setting& setting) {
  if (frame.before.size() + frame.after.size() > most_tokens) {
    setting.reject(fmt::format("adds more than {} tokens", most_tokens));
  }
}

PostProcessor read_template(const Setting& step) {
  PostProcessor frame;
  int texts = 0;
  for (const Setting& piece : step["single"].items()) {
    if (const Setting text = piece["Sequence"]) {
      if (text["id"].text() != "A") text["id"].reject_choice("A");
      ++texts;
      continue;
    }
    const Setting token = step["special_tokens"][piece["SpecialToken"]["id"].text()];
    for (const Setting& id : token["ids"].items()) {
      (texts == 0 ? frame.before : frame.after).push_back(id.number());
    }
    check_size(frame, step["single"]);
  }
  if (texts != 1) step["single"].reject("should hold the text exactly once");
  return frame;
}

PostProcessor read_step(const Setting& step) {
  const std::string type = step.type();
  if (type == "ByteLevel") return {};  // It changes only offsets.
  if (type == "TemplateProcessing") return read_template(step);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return {{step["cls"].item(1).number()}, {step["sep"].item(1).number()}};
  }
  step["type"].reject_choice("ByteLevel, TemplateProcessing, RobertaProcessing and BertProcessing");
}

}  // namespace

PostProcessor PostProcessor::read(const Setting& setting) {
  PostProcessor whole;
  for (const Setting& step : setting.steps("processors")) {
    const PostProcessor outer = read_step(step);
    whole.before.insert(whole.before.begin(), outer.before.begin(), outer.before.end());
    whole.after.insert(whole.after.end(), outer.after.begin(), outer.after.end());
    check_size(whole, setting);
  }
  return whole;
}

}  // namespace floret
