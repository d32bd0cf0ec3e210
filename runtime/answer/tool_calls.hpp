#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace floret {

/// How a model writes a call.
enum class ToolFormat {
  hermes,  ///< <tool_call>{"name": …, "arguments": {…}}</tool_call>, anywhere. Qwen's too.
  llama3,  ///< {"name": …, "parameters": {…}}, as the whole answer.
};

inline constexpr std::string_view call_opener = "<tool_call>";
inline constexpr std::string_view call_closer = "</tool_call>";

/// That which a chat template teaches, if it is one of these.
std::optional<ToolFormat> tool_format_of(std::string_view chat_template);

/// What stands before a call's arguments, and after them.
std::string before_arguments(ToolFormat format, const std::string& tool);
std::string after_arguments(ToolFormat format);

struct ToolCall {
  std::string name;
  std::string arguments;  ///< A JSON object.

  bool operator==(const ToolCall&) const = default;
};

/// Parts an answer, as it comes, into its text and its calls. What only looks like a call stays
/// text.
class ToolCallReader {
public:
  struct Parts {
    std::string text;
    std::vector<ToolCall> calls;
  };

  ToolCallReader(ToolFormat format, std::set<std::string> tools)
      : format_(format), tools_(std::move(tools)) {}

  /// Holds back what may yet turn out to be a call, or the white space around one.
  Parts push(std::string_view piece);
  Parts finish();

private:
  bool take_tagged_call(Parts& parts);
  void release(std::size_t bytes, Parts& parts);

  ToolFormat format_;
  std::set<std::string> tools_;
  std::string held_;
  bool has_text_ = false;
  bool has_calls_ = false;
};

}  // namespace floret
