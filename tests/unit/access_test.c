#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "api/handlers.h"
#include "api/http/exchange.h"
#include "api/http/request_head.h"
#include "daemon/boot/settings.h"

static const struct principal caller = {ROLE_OPERATOR, .name = "operator"};

static json_t *random_value(const struct field *field, unsigned *seed, bool may_repeat);

static json_t *random_object(const struct field *table, unsigned *seed)
{
    json_t *object = json_object();
    for (const struct field *field = table; field && field->name; field++) {
        if (rand_r(seed) % (field->required ? 1 : 12) == 0)
            json_object_set_new(object, field->name, random_value(field, seed, true));
    }
    return object;
}

/* Mostly of the right shape. Only a field that takes a path is given one. */
static json_t *random_value(const struct field *field, unsigned *seed, bool may_repeat)
{
    if (rand_r(seed) % 10 == 0)
        return json_null();
    if (may_repeat && field->list)
        return json_pack("[oo]", random_value(field, seed, false),
                         random_value(field, seed, false));
    if (may_repeat && field->map)
        return json_pack("{so}", "key", random_value(field, seed, false));
    switch (field->kind) {
    case FIELD_OBJECT: return random_object(field->members, seed);
    case FIELD_PATH: return json_string("/host/path");
    case FIELD_NAME_OR_PATH: return json_string(rand_r(seed) % 2 ? "/host/path" : "name");
    case FIELD_BOOLEAN: return json_boolean(rand_r(seed) % 2);
    case FIELD_CHOICE: return json_stringn(field->choices, strcspn(field->choices, ","));
    case FIELD_NAME:
    case FIELD_TEXT: return json_string("text");
    default: return json_integer(field->min);
    }
}

static void no_settings_of_an_operator_hold_a_host_path_or_port(void **state)
{
    (void)state;
    unsigned accepted = 0, refused = 0;
    for (unsigned round = 0; round < 5000; round++) {
        struct error error;
        json_t *given = random_object(settings_fields, &(unsigned){round});
        json_t *settings = settings_create(given, &error);
        char *text = json_dumps(settings, 0);
        bool opens_host = text && (strstr(text, "/host/path") ||
                                   json_array_size(json_object_get(settings, "publish")) ||
                                   json_array_size(json_object_get(settings, "allow_host")));
        bool is_allowed = access_check_fields(&caller, settings_fields, given, &error);
        if (settings)
            assert_int_equal(is_allowed, !opens_host);
        accepted += settings && is_allowed;
        refused += opens_host;
        free(text);
        json_decref(settings);
        json_decref(given);
    }
    assert_true(accepted > 500 && refused > 500);
}

/* The tests run at the top of the source tree, so its folders serve as the host's. */
static void a_grant_covers_just_the_paths_that_stay_inside_it(void **state)
{
    (void)state;
    static const char *const steps[] = {".", "..", "api", "api/http", "http", "cli", ""};
    struct error error;
    struct path top;
    struct stat api, http, found;
    assert_true(path_resolve(".", &top, &error));
    assert_int_equal(stat("api", &api) | stat("api/http", &http), 0);
    struct principal granted = caller;
    json_t *grants = json_pack("{s[s]}", "folders", path_join(top.text, "api").text);
    assert_true(grants_parse(&granted.grants, grants, "cli", &error));
    json_decref(grants);

    unsigned accepted = 0, refused = 0;
    for (unsigned round = 0; round < 2000; round++) {
        unsigned seed = round;
        struct path path = path_join(top.text, "api");
        for (int count = rand_r(&seed) % 5; count > 0; count--)
            path = path_join(path.text, steps[rand_r(&seed) % (sizeof steps / sizeof *steps)]);
        bool is_inside = stat(path.text, &found) == 0 && found.st_dev == api.st_dev &&
                         (found.st_ino == api.st_ino || found.st_ino == http.st_ino);
        json_t *given =
            json_pack("{s[{ss ss}]}", "shares", "folder", path.text, "mount_point", "/m");
        assert_int_equal(access_check_fields(&granted, settings_fields, given, &error), is_inside);
        accepted += is_inside;
        refused += !is_inside;
        json_decref(given);
    }
    assert_true(accepted > 200 && refused > 200);

    /* Its answer would tell whether a folder outside exists. */
    json_t *detour = json_pack("[{ss}]", "folder", path_join(top.text, "cli/../api").text);
    assert_false(grants_cover_shares(&granted.grants, detour));
    json_decref(detour);
}

static void what_a_route_leaves_unsaid_is_for_admins(void **state)
{
    (void)state;
    assert_int_equal(route_role(&(struct route){.method = "GET"}), ROLE_ADMIN);
    assert_int_equal(route_role(&(struct route){.role = ROLE_OPERATOR, .checks_body = true}),
                     ROLE_ADMIN);
    size_t count = 0;
    for (const struct route *route = api_routes; route->method; route++, count++)
        assert_true(route_role(route) > ROLE_READ_ONLY || strcmp(route->method, "GET") == 0);
    assert_true(count <= SERVER_MAX_ROUTES);
}

static void a_request_head_reads_the_same_in_any_pieces(void **state)
{
    (void)state;
    static const struct {
        const char *head, *secret;
    } cases[] = {
        {"GET / HTTP/1.1\r\nAuthorization: Bearer abc\r\n\r\n", "abc"},
        {"GET / HTTP/1.1\nauthorization:\tbearer   abc\nHost: x\n\n", "abc"},
        {"GET / HTTP/1.1\r\nX-Authorization: Bearer abc\r\n\r\n", ""},
        {"GET / HTTP/1.1\r\nAuthorization: Basic abc\r\n\r\n", ""},
        {"\r\n", ""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char bytes[200];
        size_t head = strlen(cases[i].head);
        size_t size = (size_t)snprintf(bytes, sizeof bytes, "%sAuthorization: Bearer late\n\n",
                                       cases[i].head);
        for (size_t step = 1; step <= size; step++) {
            struct request_head parsed = {0};
            size_t seen = step;
            while (!request_head_read(&parsed, bytes, seen < size ? seen : size))
                seen += step;
            assert_true(seen >= head && seen < head + step);
            assert_string_equal(parsed.secret, cases[i].secret);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_settings_of_an_operator_hold_a_host_path_or_port),
        cmocka_unit_test(a_grant_covers_just_the_paths_that_stay_inside_it),
        cmocka_unit_test(what_a_route_leaves_unsaid_is_for_admins),
        cmocka_unit_test(a_request_head_reads_the_same_in_any_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
