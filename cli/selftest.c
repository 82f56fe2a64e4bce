/* `berth doctor --selftest`. */
#include <string.h>

#include "cli/command.h"
#include "common/text.h"

static void guests_print(json_t *guests)
{
    for (size_t i = 0; i < json_array_size(guests); i++) {
        json_t *guest = json_array_get(guests, i);
        const char *result = text_member(guest, "result", "");
        printf("  %-12s%s", text_member(guest, "name", ""),
               strcmp(result, "pass") == 0   ? "pass"
               : strcmp(result, "fail") == 0 ? "FAIL: "
                                             : "not run");
        print_text(stdout, text_member(guest, "detail", ""));
        putchar('\n');
    }
}

static void report_print(json_t *engine)
{
    json_t *exit_ns = json_object_get(engine, "exit_ns");
    printf("%s: ", text_member(engine, "name", ""));
    if (!json_is_true(json_object_get(engine, "available"))) {
        fputs("not available: ", stdout);
        print_text(stdout, text_member(engine, "reason", ""));
        putchar('\n');
        return;
    }
    puts(json_is_true(json_object_get(engine, "passed")) ? "pass" : "FAIL");
    guests_print(json_object_get(engine, "guests"));
    if (exit_ns)
        printf(
            "  An exit to a device costs %.2f us; two vCPUs wake each other %.0f times a second\n",
            json_number_value(exit_ns) / 1000,
            json_number_value(json_object_get(engine, "wakeups_per_second")));
}

bool run_selftest(struct invocation *invocation, struct error *error)
{
    struct call call = {"POST", .path = path_of("/v1/host/selftest")};
    json_t *reply = client_call(invocation->client, &call, error);
    json_t *engines = json_object_get(reply, "engines");
    char failed[16] = "";
    bool any_ran = false;
    for (size_t i = 0; i < json_array_size(engines); i++) {
        json_t *engine = json_array_get(engines, i);
        if (!invocation->wants_json)
            report_print(engine);
        any_ran |= json_is_true(json_object_get(engine, "available"));
        if (json_is_false(json_object_get(engine, "passed")))
            snprintf(failed, sizeof failed, "%s", text_member(engine, "name", "?"));
    }
    return invocation_finish(invocation, reply) &&
           (any_ran || error_set(error, ERR_NO_ENGINE, "no engine works on this host")) &&
           (!*failed || error_set(error, ERR_SELFTEST_FAILED,
                                  "the %s engine failed; choose another with --engine, and report "
                                  "this output",
                                  failed));
}
