/* The kind of system that a machine is built for; docs/profiles.md has what each one gets. */
#pragma once

#include <stdbool.h>
#include <string.h>

enum profile { PROFILE_LINUX, PROFILE_WINDOWS, PROFILE_MACOS, PROFILE_UNKNOWN };

static inline enum profile profile_named(const char *name)
{
    return !*name || strcmp(name, "linux") == 0 ? PROFILE_LINUX
           : strcmp(name, "windows") == 0       ? PROFILE_WINDOWS
           : strcmp(name, "macos") == 0         ? PROFILE_MACOS
                                                : PROFILE_UNKNOWN;
}

/* The parts that vary between machines and that a guest cannot find by itself. */
struct platform {
    enum profile profile;
    bool keyboard, smc, vga;
};

static inline bool platform_has_hpet(const struct platform *platform)
{
    return platform->profile != PROFILE_LINUX;
}
