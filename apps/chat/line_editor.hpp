#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <termios.h>

struct editline;
struct history;

namespace floret {

/// Reads messages from the terminal on stdin, with editing and a history. A pasted block or a
/// trailing backslash gives several lines, and Ctrl-C clears them.
class LineEditor {
public:
  /// It draws on `screen`. Make it before any thread starts, since it sets the locale.
  explicit LineEditor(std::FILE* screen);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor() { restore_terminal(); }

  /// Nothing after Ctrl-D.
  std::optional<std::string> read();
  /// The next message starts as this.
  void offer(std::string_view text);
  /// Any thread may call it, before the process dies.
  void restore_terminal() const;

private:
  static LineEditor& owner_of(editline* editor);
  static const char* prompt(editline* editor);
  static unsigned char clear(editline* editor, int key);
  static unsigned char paste(editline* editor, int key);

  std::FILE* screen_;
  termios modes_{};
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
  std::string earlier_lines_;
};

}  // namespace floret
