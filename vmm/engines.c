#include "vmm/engines.h"

#include <string.h>

/* The build names the engine for its target's hypervisor, if there is one. */
static const struct engine_ops *const engines[] = {
#ifdef HYPERVISOR_ENGINE
    &HYPERVISOR_ENGINE,
#endif
    &soft_engine,
};

const struct engine_ops *engine_at(unsigned index)
{
    return index < sizeof engines / sizeof *engines ? engines[index] : NULL;
}

const struct engine_ops *engine_choose(const char *name, struct error *error)
{
    bool automatic = strcmp(name, "auto") == 0;
    struct error reasons = {0}, why_not;
    for (unsigned i = 0; engine_at(i); i++) {
        const struct engine_ops *engine = engine_at(i);
        if (automatic ? engine->probe(&why_not) : strcmp(name, engine->name) == 0)
            return engine;
        struct error earlier = reasons;
        if (automatic)
            error_set(&reasons, ERR_INTERNAL, "%s; %s: %s", earlier.message, engine->name,
                      why_not.message);
    }
    if (automatic)
        error_set(error, ERR_ENGINE_UNAVAILABLE, "no engine works on this host%s", reasons.message);
    else
        error_set(error, ERR_ENGINE_UNAVAILABLE,
                  "this build has no \"%s\" engine; `berth doctor` lists those it has", name);
    return NULL;
}
