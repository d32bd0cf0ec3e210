#include <iostream>

#include <unistd.h>

#include "apps/chat/dialogue.hpp"
#include "apps/chat/interrupts.hpp"
#include "apps/chat/line_editor.hpp"
#include "apps/commands.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

constexpr std::size_t longest_error = 1000;
constexpr std::size_t longest_line = 16U << 20U;  // A template takes no longer string.
constexpr std::string_view help = R"(/clear  forget the conversation
/help   show this
/exit   end the chat, as Ctrl-D does
Ctrl-C stops an answer, or clears the line. End a line with \ to go on in the next.)";

/// Of the control characters, only line ends and tabs reach a terminal.
std::string harmless(std::string_view text) {
  std::string safe;
  utf8::for_each_character(text, [&](std::string_view character) {
    if (character == "\n" || character == "\t") {
      safe += character;
    } else if (character != "\r") {
      safe += printable(character, 1);
    }
  });
  return safe;
}

Dialogue open_dialogue(const ChatFlags& flags, LanguageModel& model) {
  auto chat_template = ChatTemplate::find(model.repository());
  if (!chat_template) {
    refuse(
        "{} has no chat template, in chat_template.jinja or tokenizer_config.json: take the "
        "model's instruction-tuned version, or continue a text with `floret generate`",
        flags.model.model);
  }
  Tokenizer tokenizer = load_tokenizer(model.repository());
  GenerationOptions options = flags.decoding.options_for(model, flags.model.options.compute);
  options.end_tokens = model.end_tokens(tokenizer);
  return {model, std::move(*chat_template), std::move(tokenizer), std::move(options), flags.system};
}

using Output = std::function<void(std::string_view)>;

/// Takes what the user enters. Answers go to stdout, the help to `show`, and notes to `tell`.
class Chat {
public:
  Chat(const ChatFlags& flags, Output show, Output tell)
      : model_(flags.model.open()),
        dialogue_(open_dialogue(flags, model_)),
        show_(std::move(show)),
        tell_(std::move(tell)) {
    model_.swarm();  // A wrong address or key should show before the user has typed anything.
  }

  /// False if that ends the chat.
  bool take(const std::string& message, const std::stop_token& stop = {}) {
    const std::string_view word = trim(message);
    if (word == "/exit") return false;
    if (word == "/help") {
      show_(help);
    } else if (word == "/clear") {
      dialogue_.clear();
      tell_("the conversation starts afresh");
    } else if (word.starts_with('/') && word.find_first_of("/ \t\n", 1) == std::string_view::npos) {
      refuse("there is no command {}; /help lists them", word);
    } else if (!word.empty()) {
      answer(message, stop);
    }
    return true;
  }

private:
  void answer(const std::string& question, const std::stop_token& stop) {
    bool has_printed = false;
    Dialogue::Turn turn;
    try {
      turn = dialogue_.ask(question, stop, [&](std::string_view piece) {
        print(harmless(piece));
        has_printed = true;
      });
    } catch (const Error&) {
      if (has_printed) print("\n");
      throw;
    }
    print("\n");
    if (turn.forgotten > 0) {
      tell_(fmt::format("the context was full, so the model no longer sees the oldest {}",
                        turn.forgotten == 1 ? "turn" : fmt::format("{} turns", turn.forgotten)));
    }
    using enum Dialogue::Turn::Ending;
    if (turn.ending == stopped) tell_("stopped");
    if (turn.ending == out_of_tokens) tell_("the answer was cut short by --max-new-tokens");
    if (turn.ending == out_of_context) tell_("the answer was cut short by the model's context");
  }

  LanguageModel model_;
  Dialogue dialogue_;
  Output show_;
  Output tell_;
};

void chat_on_terminal(const ChatFlags& flags, std::FILE* screen) {
  LineEditor editor(screen);
  Interrupts interrupts([&] { editor.restore_terminal(); });
  const auto show = [&](std::string_view text) {
    fmt::print(screen, "{}\n", text);
    std::fflush(screen);
  };
  const auto tell = [&](std::string_view note) { show(fmt::format("[{}]", note)); };
  Chat chat(flags, show, tell);
  interrupts.end_work();
  show("/help lists the commands, and Ctrl-D ends the chat.\n");
  while (const auto message = editor.read()) {
    try {
      if (!chat.take(*message, interrupts.begin_work())) return;
    } catch (const Error& error) {
      tell(printable(error.what(), longest_error));
      // The user's own mistake would only fail again, and it is in the history.
      if (error.fault() != Fault::mistake) editor.offer(*message);
    }
    interrupts.end_work();
    if (!trim(*message).empty()) show("");
  }
  show("");
}

std::optional<std::string> read_line() {
  std::string line;
  for (char next = 0; std::cin.get(next) && next != '\n'; line += next) {
    if (line.size() == longest_line) refuse("a line is longer than {}", format_size(longest_line));
  }
  if (!std::cin && line.empty()) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

// An error ends this one, since the later lines count on an answer that was never given.
void chat_on_pipe(const ChatFlags& flags) {
  const auto to_log = [](std::string_view text) { log::info("{}", text); };
  Chat chat(flags, to_log, to_log);
  while (const auto line = read_line()) {
    if (!chat.take(*line)) return;
  }
}

}  // namespace

void run_chat(const ChatFlags& flags) {
  flags.decoding.check();
  std::FILE* screen = ::isatty(STDERR_FILENO) != 0 ? stderr : stdout;
  if (::isatty(STDIN_FILENO) != 0 && ::isatty(fileno(screen)) != 0) {
    chat_on_terminal(flags, screen);
  } else {
    chat_on_pipe(flags);
  }
}

}  // namespace floret
