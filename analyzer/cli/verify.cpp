#include <tensortap/error.hpp>

#include "commands.hpp"

namespace tensortap::cli {

int verify(const Options& /*options*/) { throw Error("verify is not built yet"); }

}  // namespace tensortap::cli
