// Argument checks. They throw std::invalid_argument, which Python receives as ValueError.
#pragma once

#include <array>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "core/vector.h"

namespace sgct {

// Appends `part`, a C string or a number, to `message`.
template <typename Part>
void append_message_part(std::string& message, Part part) {
  if constexpr (std::is_integral_v<Part>) {
    message += std::to_string(part);
  } else if constexpr (std::is_floating_point_v<Part>) {
    std::array<char, 32> text{};
    const int length = std::snprintf(text.data(), text.size(), "%g", part);
    message.append(text.data(), length);
  } else {
    message += part;
  }
}

// Throws std::invalid_argument with the concatenation of `parts` as its message.
template <typename... Parts>
[[noreturn]] void throw_invalid_argument(Parts... parts) {
  std::string message;
  (append_message_part(message, parts), ...);
  throw std::invalid_argument(message);
}

// Calls throw_invalid_argument(parts...) if `condition` is false. The message is formatted only
// then, so a check that passes allocates nothing.
template <typename... Parts>
void require(bool condition, Parts... parts) {
  if (!condition) throw_invalid_argument(parts...);
}

// Throws std::invalid_argument unless values.size() == expected_size. `name` names the parameter.
template <typename Container>
void require_size(const char* name, const Container& values, Index expected_size) {
  const auto size = static_cast<Index>(values.size());
  require(size == expected_size, name, " has size ", size, "; expected ", expected_size);
}

}  // namespace sgct
