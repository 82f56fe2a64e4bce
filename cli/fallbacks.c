#include <string.h>

#include "cli/command.h"
#include "common/text.h"

static void gpu_fallback_warn(json_t *vm)
{
    json_t *card = json_object_get(json_object_get(vm, "worker"), "gpu");
    if (strcmp(text_member(vm, "gpu", ""), "auto") != 0 ||
        strcmp(text_member(card, "kind", ""), "software") != 0)
        return;
    fputs(
        "berth: warning: this host has no usable GPU, so the guest's Vulkan runs in software, on ",
        stderr);
    print_text(stderr, text_member(card, "name", ""));
    fputs("; see `berth doctor`\n", stderr);
}

static void engine_fallback_warn(json_t *vm)
{
    const char *notice = text_member(json_object_get(vm, "worker"), "engine_notice", NULL);
    if (!notice)
        return;
    fputs("berth: warning: using the slower soft engine, as ", stderr);
    print_text(stderr, notice);
    fputs("; see `berth doctor --selftest`\n", stderr);
}

void fallbacks_warn(json_t *vm)
{
    gpu_fallback_warn(vm);
    engine_fallback_warn(vm);
}
