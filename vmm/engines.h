/* The engines of this build, best first. */
#pragma once

#include "vmm/engine.h"

/* NULL past the last. Each one's probe() says whether it works here, and why not. */
const struct engine_ops *engine_at(unsigned index);

/* "auto" takes the first that passes its probe. An engine asked for by name is not probed: a slow
 * one still serves small guests, and a missing one fails when it is created. */
const struct engine_ops *engine_choose(const char *name, struct error *error);
