/* `berth doctor --selftest`. */
#include <string.h>

#include "cli/command.h"
#include "common/members.h"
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
    if (!member_is_on(engine, "available")) {
        fputs("not available: ", stdout);
        print_text(stdout, text_member(engine, "reason", ""));
        putchar('\n');
        return;
    }
    puts(member_is_on(engine, "passed") ? "pass" : "FAIL");
    guests_print(json_object_get(engine, "guests"));
    if (member_is_on(engine, "passed"))
        engine_fallbacks_print(engine, 2);
    json_t *touch_ns = json_object_get(engine, "first_touch_ns");
    if (touch_ns)
        printf("  The first write to a page costs %.2f us\n", json_number_value(touch_ns) / 1000);
    if (exit_ns)
        printf(
            "  An exit to a device costs %.2f us; two vCPUs wake each other %.0f times a second\n",
            json_number_value(exit_ns) / 1000,
            json_number_value(json_object_get(engine, "wakeups_per_second")));
}

static bool checks_have_passed(json_t *host)
{
    json_t *checks = json_object_get(host, "checks");
    for (size_t i = 0; i < json_array_size(checks); i++)
        if (strcmp(text_member(json_array_get(checks, i), "result", ""), "fail") == 0)
            return false;
    return true;
}

static void host_print(json_t *host)
{
    json_t *oversleep_ns = json_object_get(host, "oversleep_ns");
    printf("host: %s\n", checks_have_passed(host) ? "pass" : "FAIL");
    guests_print(json_object_get(host, "checks"));
    if (oversleep_ns)
        printf("  A short sleep ends %.0f us late\n", json_number_value(oversleep_ns) / 1000);
}

bool run_selftest(struct invocation *invocation, struct error *error)
{
    struct call call = {"POST", .path = path_of("/v1/host/selftest")};
    json_t *reply = client_call(invocation->client, &call, error);
    json_t *engines = json_object_get(reply, "engines");
    char failed[16] = "";
    bool any_ran = false;
    json_t *host = json_object_get(reply, "host");
    bool is_host_fit = checks_have_passed(host);
    if (host && !invocation->wants_json)
        host_print(host);
    for (size_t i = 0; i < json_array_size(engines); i++) {
        json_t *engine = json_array_get(engines, i);
        if (!invocation->wants_json)
            report_print(engine);
        any_ran |= member_is_on(engine, "available");
        if (json_is_false(json_object_get(engine, "passed")))
            snprintf(failed, sizeof failed, "%s", text_member(engine, "name", "?"));
    }
    if (!invocation_finish(invocation, reply))
        return false;
    if (!any_ran)
        return error_set(error, ERR_NO_ENGINE, "no engine works on this host");
    if (*failed)
        return error_set(error, ERR_SELFTEST_FAILED,
                         "the %s engine failed; choose another with --engine, and report it with "
                         "the file from `berth doctor --bundle FILE`",
                         failed);
    return is_host_fit ||
           error_set(error, ERR_SELFTEST_FAILED,
                     "the state folder's file system failed; move that folder to another");
}
